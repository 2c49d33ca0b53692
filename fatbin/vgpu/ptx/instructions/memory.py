"""Loads, stores, atomics, fences and address conversions. Every access is checked at run time.

`translate_step` finds them in `HANDLERS`. To add an atomic operation, add a row to `_ATOMICS`. A new instruction that
touches memory must get its pointer from `checked_pointer`.

Global and constant addresses are generic addresses. Shared and local addresses are offsets, and each of the two
spaces has a window of generic addresses. A parameter's address is always generic. The space that this module calls
`cluster` is `.shared::cluster`: an offset whose top byte may name another block, as `abi.h` describes.
"""

from __future__ import annotations

from fatbin.vgpu.ptx.instructions.floating import narrow, pack_halves, unpack_pair, widen
from fatbin.vgpu.ptx.step import Step, c_type, is_sink
from fatbin.vgpu.ptx.syntax import Name, Register, Variable, is_half, type_bytes

#: The macro of `kernel.h` that checks a global address. It comes before any effect of its step, as `fast_path` needs.
GLOBAL_ACCESS = "global_bytes"

_STATE_SPACES = ("global", "const", "shared", "shared::cta", "local", "param", "param::entry", "param::func")
#: The spaces whose addresses are offsets into a window.
_OFFSET_SPACES = ("shared", "cluster", "local")
_WINDOWS = {"shared": "SHARED_WINDOW", "cluster": "SHARED_WINDOW", "local": "LOCAL_WINDOW", "param": "PARAM_WINDOW"}
_SCOPES = ("cta", "gpu", "sys", "gl", "cluster")
_ORDERINGS = ("volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "mmio")
_CACHE_HINTS = ("weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2")
#: These cache operators bypass L1, so a thread can use them to poll for the writes of another.
_BYPASSING_L1 = frozenset({"cv", "cg"})
#: These narrow what a fence orders, and the full fence serves for them all.
_FENCE_KINDS = (
    *("proxy", "alias", "async", "async::generic", "mbarrier_init"),
    *("sync_restrict::shared::cta", "sync_restrict::shared::cluster"),
)
_VECTOR_LENGTHS = ("v2", "v4", "v8")
#: The sizes in bytes of the values that an atomic operation can update.
_ATOMIC_SIZES = (2, 4, 8)

#: The C for the new value in memory, from the `old` value and the operands `b` and `c`.
_ATOMICS = {
    "add": "old + b",
    "and": "old & b",
    "or": "old | b",
    "xor": "old ^ b",
    "exch": "b",
    "cas": "old == b ? c : old",
    "min": "old < b ? old : b",
    "max": "old > b ? old : b",
    "inc": "old >= b ? 0 : old + 1",
    "dec": "old == 0 || old > b ? b : old - 1",
}
#: The same for half-precision elements. Any other operation on them is taken as `add`.
_HALF_ATOMICS = {"add": "{old} + {b}", "min": "minimum({old}, {b}, 0)", "max": "-minimum(-{old}, -{b}, 0)"}


def _without_subqualifier(modifier: str) -> str:
    """Return the `shared` of `shared::cta`."""
    return modifier.partition("::")[0]


def take_space(step: Step) -> str:
    """Consume the state space and return it. An instruction that names none uses `generic` addresses."""
    if step.accept("shared::cluster"):
        return "cluster"
    return _without_subqualifier(step.take(*_STATE_SPACES) or "generic")


def take_ordering(step: Step) -> bool:
    """Consume the cache hints, the scope and the memory ordering. Return whether there is an ordering."""
    step.remaining_modifiers = [
        word for word in step.remaining_modifiers if _without_subqualifier(word) not in _CACHE_HINTS
    ]
    step.ignore(*_SCOPES)
    return step.take(*_ORDERINGS) is not None


def checked_pointer(step: Step, address_index: int, space: str, size: int) -> str:
    """Return C for the host's pointer to the `size` bytes that the operand at `address_index` addresses."""
    base = step.address(address_index)
    address = step.read(base, "u64")
    variable = step.resolve(base)
    if isinstance(variable, Variable) and isinstance(base, Name):
        space = variable.space
        in_bounds = 0 <= base.offset <= variable.size - size
        if space == "param" and in_bounds:
            return f"param_bytes({address})"
    if space in ("global", "const"):
        site = step.routine.site_of(variable, size) if isinstance(variable, Register) else step.kernel.new_site()
        return f"{GLOBAL_ACCESS}({site}, {address}, {size}, {step.line})"
    if space in _OFFSET_SPACES:
        return f"{space}_bytes({address}, {size}, {step.line})"
    return f"generic_bytes({step.kernel.new_site()}, {address}, {size}, {step.line})"


def generic_address(step: Step, address_index: int, space: str) -> str:
    """Return C for the generic address of the operand at `address_index`, which a helper in C will check."""
    base = step.address(address_index)
    variable = step.resolve(base)
    return _to_generic(step.read(base, "u64"), variable.space if isinstance(variable, Variable) else space)


def _to_generic(address: str, space: str) -> str:
    return f"{_WINDOWS[space]} + (u32){address}" if space in _OFFSET_SPACES else address


def _begin_access(step: Step, address_index: int, element_count: int) -> bool:
    """Declare the C pointer `p` for a load or a store. Return whether the access has a memory ordering."""
    space = take_space(step)
    is_ordered = take_ordering(step)
    step.ignore(*_VECTOR_LENGTHS)
    ptx_type = step.type
    modifiers = step.instruction.modifiers
    if "volatile" in modifiers and space != "local":
        step.suspend("YIELDING")  # Warp-synchronous code relies on a warp making these accesses in lockstep.
    elif is_ordered or not _BYPASSING_L1.isdisjoint(modifiers):
        step.may_spin = True
    pointer = checked_pointer(step, address_index, space, type_bytes(ptx_type) * element_count)
    qualifier = "volatile " if is_ordered else ""
    step.code.append(f"{qualifier}{c_type(ptx_type)} *p = {pointer};")
    return is_ordered


def _ld(step: Step) -> None:
    destinations = step.elements(0)
    is_ordered = _begin_access(step, address_index=1, element_count=len(destinations))
    for index, destination in enumerate(destinations):
        step.write(destination, step.type, f"p[{index}]")
    if is_ordered:
        step.code.append("__atomic_thread_fence(__ATOMIC_ACQUIRE);")


def _st(step: Step) -> None:
    sources = step.elements(1)
    is_ordered = _begin_access(step, address_index=0, element_count=len(sources))
    if is_ordered:
        step.code.append("__atomic_thread_fence(__ATOMIC_RELEASE);")
    for index, source in enumerate(sources):
        if not is_sink(source):
            step.code.append(f"p[{index}] = {step.read(source, step.type)};")


def _atomic(step: Step) -> None:
    """Translate `atom d, [a], b, c` or `red [a], b`, which is the same without a result."""
    has_result = step.instruction.opcode == "atom"
    address_index = 1 if has_result else 0
    space = take_space(step)
    operation = step.require(*_ATOMICS)
    take_ordering(step)
    step.ignore("noftz", *_VECTOR_LENGTHS)
    ptx_type = step.type
    size = type_bytes(ptx_type)
    if size not in _ATOMIC_SIZES:
        raise step.unsupported()
    step.may_spin = has_result

    sources = step.elements(address_index + 1)
    value_type = c_type(ptx_type)
    pointer = checked_pointer(step, address_index, space, size * len(sources))
    step.code.append(f"{value_type} *p = {pointer};")
    for index, source in enumerate(sources):
        step.code.append(f"{value_type} b{index} = {step.read(source, ptx_type)};")
    if operation == "cas":
        step.code.append(f"{value_type} c = {step.read(address_index + 2, ptx_type)};")
    new_value = _new_value(operation, ptx_type, space)
    for index in range(len(sources)):
        step.code.append(f"{{ {value_type} b = b{index}, old; UPDATE(p + {index}, {new_value});")
        if has_result:
            destinations = step.elements(0)
            step.write(destinations[index % len(destinations)], ptx_type, "old")
        step.code.append("}")


def _new_value(operation: str, ptx_type: str, space: str) -> str:
    """Return C for the value that an atomic operation stores."""
    flushes_subnormals = ptx_type == "f32" and operation == "add" and space != "shared"
    if flushes_subnormals:
        return "flush_f32(flush_f32(old) + flush_f32(b))"
    if not is_half(ptx_type):
        return _ATOMICS[operation]
    template = _HALF_ATOMICS.get(operation, _HALF_ATOMICS["add"])
    results = []
    for old, operand in zip(unpack_pair("old", ptx_type), unpack_pair("b", ptx_type), strict=True):
        result = template.format(old=widen(old, ptx_type), b=widen(operand, ptx_type))
        results.append(narrow(result, ptx_type))
    return pack_halves(results)


def _cvta(step: Step) -> None:
    from_generic = step.accept("to")
    space = take_space(step)
    address = step.read(1, step.type)
    if not from_generic:
        address = _to_generic(address, space)
    elif space in _OFFSET_SPACES:
        address = f"(u32){address}"
    step.write(0, step.type, address)


def _mapa(step: Step) -> None:
    """Translate `mapa d, a, rank`. The address may be generic: its window is kept."""
    take_space(step)
    step.write(0, step.type, f"in_block({step.read(1, step.type)}, {step.read(2, 'u32')})")


def _getctarank(step: Step) -> None:
    take_space(step)
    step.write(0, "u32", f"RANK_OF({step.read(1, step.type)})")


def _isspacep(step: Step) -> None:
    space = take_space(step)
    address = step.read(1, "u64")
    tests = {name: f"IN_WINDOW({address}, {window})" for name, window in _WINDOWS.items()}
    tests["shared"] += f" && RANK_OF({address}) == w->cluster_rank"
    tests["const"] = f"w->is_constant({address})"
    tests["global"] = f"!({tests['cluster']} || {tests['local']} || {tests['const']})"
    tests["generic"] = "1"
    step.write(0, "pred", tests[space])


def _fence(step: Step) -> None:
    take_ordering(step)
    step.ignore(*_FENCE_KINDS)
    take_space(step)
    if "cta" not in step.instruction.modifiers:  # A block's threads all run on one core.
        step.code.append("__atomic_thread_fence(__ATOMIC_SEQ_CST);")


def _cache_hint(step: Step) -> None:
    """There is no cache, so these need no code."""
    take_space(step)
    take_ordering(step)


def _createpolicy(step: Step) -> None:
    step.ignore("range", "fractional", "cvt")
    _cache_hint(step)
    step.write(0, "b64", "0")


HANDLERS = {
    "ld": _ld,
    "ldu": _ld,
    "st": _st,
    "atom": _atomic,
    "red": _atomic,
    "cvta": _cvta,
    "isspacep": _isspacep,
    "membar": _fence,
    "fence": _fence,
    "mapa": _mapa,
    "getctarank": _getctarank,
    "prefetch": _cache_hint,
    "prefetchu": _cache_hint,
    "applypriority": _cache_hint,
    "discard": _cache_hint,
    "createpolicy": _createpolicy,
}
