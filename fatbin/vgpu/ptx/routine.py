"""The translation of one PTX function into C, where it is called a routine.

`translate` makes a `Routine` of each function that a kernel can reach, which translates the instructions. Once it
knows which calls may suspend, it asks each routine for its C. A short routine that never suspends is one C function.
`chunks` writes any other. A kernel is run through a C function called its entry, which `fast_path` may write.

Every routine has the same C type, `Routine`. Its frame lies in the thread's local memory, at offset `fp`. The frame
starts with the part that PTX can address: the local variables, and the parameters of the calls that it makes. After
that comes the state of its chunks. `args` has the offsets of the routine's own results and parameters, which lie in
its caller's frame. A kernel has no caller, and its `args` points at the parameters themselves.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fatbin.formats.buffers import align
from fatbin.vgpu.ptx import fast_path, flow
from fatbin.vgpu.ptx.chunks import STEPS_PER_CHUNK, Chunks
from fatbin.vgpu.ptx.data import parameter_offsets
from fatbin.vgpu.ptx.instructions import translate_step
from fatbin.vgpu.ptx.step import SUSPEND, EnclosingKernel, Step, declare_registers, register_bytes, register_type
from fatbin.vgpu.ptx.syntax import Body, Formal, Function, Register, UnsupportedError, Variable, registers_of

_FRAME_ALIGNMENT = 64
_STATE_ALIGNMENT = 16
_MAX_LOCAL_KB = 512


class Routine:
    def __init__(self, function: Function, body: Body, kernel: EnclosingKernel) -> None:
        self.function = function
        self._kernel = kernel
        #: The size of the part of the frame that PTX can address.
        self._addressable_size = 0
        self._addresses = _formal_addresses(function)
        for variable in body.variables:
            if variable.space in ("local", "param"):
                self._addresses[variable] = self._reserve(variable.size, variable.alignment)
        self.steps = [Step(instruction, self, kernel) for instruction in body.instructions]
        #: By the register that holds the address, and then by the size of the access.
        self._sites: dict[Register, dict[int, str]] = {}
        for step in self.steps:
            translate_step(step)
            for register in step.writes:
                self._sites.pop(register, None)
        self._yield_in_spin_loops()
        #: The callee of each call that the routine makes. None stands for that of an indirect call.
        self.callees = [callee for step in self.steps for callee in step.callees]
        #: Whether the routine may suspend other than in a call.
        self.suspends = any(SUSPEND in step.code and not step.callees for step in self.steps)
        #: The size of the whole frame, which `to_c` sets.
        self.frame_size = 0

    def address_of(self, variable: Variable) -> str:
        if variable in self._addresses:
            return self._addresses[variable]
        return self._kernel.address_of(variable, self.function.line)

    def site_of(self, base: Register, size: int) -> str:
        by_size = self._sites.setdefault(base, {})
        if size not in by_size:
            by_size[size] = self._kernel.new_site()
        return by_size[size]

    def new_slot(self, size: int) -> str:
        return self._reserve(size, alignment=size)

    def to_c(self, c_name: str, suspending_calls: set[Step]) -> str:
        """Return the C, and set `frame_size`. `suspending_calls` are the steps whose callee may suspend."""
        suspensions = set()
        for index, step in enumerate(self.steps):
            may_suspend = step in suspending_calls if step.callees else SUSPEND in step.code
            if may_suspend:
                suspensions.add(index)
        if suspensions or len(self.steps) > STEPS_PER_CHUNK:
            return "\n".join(self._in_chunks(c_name, suspensions))
        self.frame_size = align(self._addressable_size + 1, _FRAME_ALIGNMENT)  # No frame may be empty.
        if self.function.is_kernel:
            opening = f"ENTRY {{ {self._frame_constants()} const u32 fp = 0;"
            return "\n".join([opening, *fast_path.entry_body(self.steps), "}"])
        return "\n".join(self._as_one_function(c_name))

    def _as_one_function(self, c_name: str) -> Iterator[str]:
        slots = _argument_slots(self.function.formals)
        labels = flow.branch_targets(self.steps)
        yield from self._opening(c_name)
        yield from declare_registers(flow.used_registers(self.steps).union(slots))
        yield from (f"{register.c_name} = {slot};" for register, slot in slots.items())
        for index, step in enumerate(self.steps):
            yield step.to_c(index, labelled=index in labels, suspends=False)
        yield f"step{len(self.steps)}: finish: {self._epilogue()} }}"

    def _in_chunks(self, c_name: str, suspensions: set[int]) -> Iterator[str]:
        slots = _argument_slots(self.function.formals)
        chunks = Chunks(c_name, self.steps, suspensions, slots)
        state_offset = align(self._addressable_size, _STATE_ALIGNMENT)
        self.frame_size = align(state_offset + chunks.state_size, _FRAME_ALIGNMENT)
        yield from chunks.definitions(self._frame_constants(), self._epilogue())
        yield from self._opening(c_name)
        load_arguments = " ".join(f"state->{register.c_name} = {slot};" for register, slot in slots.items())
        yield from chunks.dispatch(state_offset, load_arguments)
        yield "}"
        if self.function.is_kernel:
            yield f"ENTRY {{ return {c_name}(w, t, 0, args); }}"

    def _opening(self, c_name: str) -> Iterator[str]:
        yield f"ROUTINE({c_name}) {{ /* {self.function.name} */"
        yield self._frame_constants()
        if not self.function.is_kernel:
            yield f"if (fp + FRAME > w->local_size) fail(STACK_OVERFLOW, 0, 0, {self.function.line});"

    def _frame_constants(self) -> str:
        return f"enum {{ VISIBLE = {self._addressable_size}, FRAME = {self.frame_size} }};"

    def _epilogue(self) -> str:
        stores = [f"{slot} = {register.c_name};" for register, slot in _argument_slots(self.function.results).items()]
        return " ".join([*stores, "return RETURNED;"])

    def _reserve(self, size: int, alignment: int) -> str:
        """Reserve addressable bytes in the frame, and return C for their address."""
        offset = align(self._addressable_size, alignment)
        self._addressable_size = offset + size
        if self._addressable_size > _MAX_LOCAL_KB * 1024:
            raise UnsupportedError(f"more than {_MAX_LOCAL_KB} KB of local memory", self.function.line)
        return f"(LOCAL_WINDOW + fp + {offset})"

    def _yield_in_spin_loops(self) -> None:
        """Make a thread yield before each step with which it may be polling, so that the other threads can run."""
        read_registers = {register for step in self.steps for register in step.reads}
        for step, in_loop in zip(self.steps, flow.in_loops(self.steps), strict=True):
            if not step.may_spin:
                continue
            result_is_used = not step.writes.isdisjoint(read_registers)
            # In a device function, the loop may be the caller's.
            may_repeat = in_loop or not self.function.is_kernel
            if result_is_used and may_repeat:
                # The yield goes after the piece that opens the step's block, so that the guard applies to it.
                opening, *rest = step.code
                step.code = [opening]
                step.suspend("YIELDING")
                step.code += rest


def _formal_addresses(function: Function) -> dict[Variable, str]:
    """Return C for the address of each result and parameter that is not a register."""
    if function.is_kernel:
        return {param: f"(PARAM_WINDOW + {offset})" for param, offset in parameter_offsets(function).items()}
    formals = enumerate(function.formals)
    return {formal: f"(LOCAL_WINDOW + args[{index}])" for index, formal in formals if isinstance(formal, Variable)}


def _argument_slots(formals: Sequence[Formal]) -> dict[Register, str]:
    """Return each register among a function's leading formals, with C for its slot in the caller's frame."""
    slots = {}
    for index, formal in enumerate(formals):
        for position, register in enumerate(registers_of(formal)):
            offset = position * register_bytes(register)
            slots[register] = f"*({register_type(register)} *)(t->local + args[{index}] + {offset})"
    return slots
