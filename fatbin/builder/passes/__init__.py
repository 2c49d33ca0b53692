"""Our own passes, for what nvcc does and clang does not.

A pass is one module with its reason in its docstring, and a function `run`, or one function for each side of the
optimiser. It edits LLVM IR as text, through `IrModule`, and reports there whatever it was meant to handle and could
not. docs/extending.md says how to add one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fatbin.builder.command import PassSettings
from fatbin.builder.passes import (
    atomic_scope,
    canonical_order,
    cluster_dims,
    constant_tables,
    float_casts,
    fusion,
    host_references,
    index_sums,
    inline_ptx,
    libdevice,
    local_arrays,
    managed,
    max_registers,
    outer_loops,
    packed_stores,
    relocatable_names,
    restrict,
    tensor_maps,
    texture_loops,
    wide_copies,
    wmma_addresses,
)
from fatbin.builder.passes.ir_module import IrModule

IrPass = Callable[[IrModule], None]
PtxPass = Callable[[IrModule, bytes], bytes]

#: These run on each source's module, if it is to be linked with others.
BEFORE_LINK: Sequence[IrPass] = (relocatable_names.run, host_references.run)
#: These need the code as it was written, before anything is inlined or folded.
BEFORE_OPTIMISER: Sequence[IrPass] = (
    canonical_order.run,
    atomic_scope.run,
    constant_tables.run,
    inline_ptx.run,
    libdevice.run,
    outer_loops.run,
    local_arrays.number_loops,
    float_casts.widen,
    restrict.hide,
    wide_copies.run_on_vectors,
)
AFTER_OPTIMISER: Sequence[IrPass] = (
    atomic_scope.drop_volatile,
    float_casts.make_plain,
    restrict.restore_where_only_read,
    tensor_maps.run,
    wmma_addresses.run,
    wide_copies.run,
    packed_stores.run,
    texture_loops.run,
    fusion.run,
    index_sums.run,
)
#: These write what not every clang's back end can.
ON_PTX: Sequence[PtxPass] = (managed.run, max_registers.run, cluster_dims.run)


def run_passes(passes: Sequence[IrPass], ir: bytes, settings: PassSettings) -> IrModule:
    module = IrModule(ir, settings)
    for run in passes:
        run(module)
    return module


def run_ptx_passes(ptx: bytes, ir: bytes, settings: PassSettings) -> tuple[bytes, IrModule]:
    """Return the new PTX, and the module that it was made from, which holds the passes' reports."""
    module = IrModule(ir, settings)
    for run in ON_PTX:
        ptx = run(module, ptx)
    return ptx, module
