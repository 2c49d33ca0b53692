"""The translation of one PTX function into one C function, which is called a routine.

`translate` makes a `Routine` of each function that a kernel can reach, which translates the instructions. Once it
knows which calls may suspend, it asks each routine for its C.

Every routine has the same C type, `Routine`. Its frame lies in the thread's local memory, at offset `fp`. The frame
starts with the part that PTX can address: the local variables, and the parameters of the calls that it makes. After
that comes the save area, which holds the index of the step to resume at and the live registers while the routine is
suspended. `args` has the offsets of the routine's own results and parameters, which lie in its caller's frame.
"""

from __future__ import annotations

from typing import NamedTuple

from fatbin.formats.buffers import align
from fatbin.vgpu.ptx import flow
from fatbin.vgpu.ptx.instructions import translate_step
from fatbin.vgpu.ptx.step import RESUME, SUSPEND, EnclosingKernel, Step, c_type
from fatbin.vgpu.ptx.syntax import Body, Function, Register, UnsupportedError, Variable

_FRAME_ALIGNMENT = 64
_SAVE_AREA_ALIGNMENT = 16
_RESUME_INDEX_SIZE = 4
_MAX_LOCAL_KB = 512


class _SaveArea(NamedTuple):
    """The layout of the save area at one suspension point."""

    #: The C name of each live register, and C for the slot that it is saved in.
    slots: list[tuple[str, str]]
    size: int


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
        for step in self.steps:
            translate_step(step)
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

    def new_slot(self, size: int) -> str:
        return self._reserve(size, alignment=size)

    def to_c(self, c_name: str, suspending_calls: set[Step]) -> str:
        """Return the C function, and set `frame_size`. `suspending_calls` are the steps whose callee may suspend."""
        save_areas = self._save_areas(suspending_calls)
        save_offset = align(self._addressable_size, _SAVE_AREA_ALIGNMENT)
        # A routine that never suspends still gets one byte, so that no frame is empty.
        save_size = max((area.size for area in save_areas.values()), default=1)
        self.frame_size = align(save_offset + save_size, _FRAME_ALIGNMENT)

        lines = [f"ROUTINE({c_name}) {{ /* {self.function.name} */"]
        lines.append(f"enum {{ VISIBLE = {self._addressable_size}, FRAME = {self.frame_size} }};")
        lines += self._register_declarations()
        if not self.function.is_kernel:
            lines.append(f"if (fp + FRAME > w->local_size) fail(STACK_OVERFLOW, 0, 0, {self.function.line});")
        if save_areas:
            lines += _resume_switch(save_areas, save_offset)
        for register, slot in _argument_slots(self.function.formals):
            lines.append(f"{register.c_name} = {slot};")
        lines += self._step_lines(save_areas)
        lines.append(f"step{len(self.steps)}: finish:")
        for register, slot in _argument_slots(self.function.results):
            lines.append(f"{slot} = {register.c_name};")
        lines += ["return RETURNED;", "}"]
        return "\n".join(lines)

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

    def _save_areas(self, suspending_calls: set[Step]) -> dict[int, _SaveArea]:
        """Return the save area of each step that may suspend, by the step's index."""
        suspension_points = []
        for index, step in enumerate(self.steps):
            may_suspend = step in suspending_calls if step.callees else SUSPEND in step.code
            if may_suspend:
                suspension_points.append(index)
        if not suspension_points:
            return {}
        results = [result for result in self.function.results if isinstance(result, Register)]
        live = flow.live_registers(self.steps, suspension_points, live_at_exit=results)
        return {index: _lay_out_save_area(registers) for index, registers in live.items()}

    def _register_declarations(self) -> list[str]:
        registers = flow.used_registers(self.steps)
        registers.update(formal for formal in self.function.formals if isinstance(formal, Register))
        ordered = sorted(registers, key=lambda register: register.c_name)
        return [f"{_register_type(register)} {register.c_name} = 0;" for register in ordered]

    def _step_lines(self, save_areas: dict[int, _SaveArea]) -> list[str]:
        """Return a line of C for each step, with its placeholders replaced, and with a label if a branch needs one."""
        branch_targets = {label.index for step in self.steps for label in step.branch_targets}
        lines = []
        for index, step in enumerate(self.steps):
            replacements = {SUSPEND: "", RESUME: ""}
            if index in save_areas:
                saves = " ".join(f"{slot} = {name};" for name, slot in save_areas[index].slots)
                replacements[SUSPEND] = f"{saves} *(u32 *)state = {index}; return SUSPENDED;"
                replacements[RESUME] = f"resume{index}:;"
            line = " ".join(replacements.get(piece, piece) for piece in step.code)
            if index in branch_targets:
                line = f"step{index}: {line}"
            lines.append(line)
        return lines


def _formal_addresses(function: Function) -> dict[Variable, str]:
    """Return C for the address of each result and parameter that is not a register."""
    addresses = {}
    offset = 0
    for index, formal in enumerate(function.formals):
        if not isinstance(formal, Variable):
            continue
        if function.is_kernel:
            offset = align(offset, formal.alignment)
            addresses[formal] = f"(PARAM_WINDOW + {offset})"
            offset += formal.size
        else:
            addresses[formal] = f"(LOCAL_WINDOW + args[{index}])"
    return addresses


def _argument_slots(formals: list[Variable | Register]) -> list[tuple[Register, str]]:
    """Return each register among a function's leading formals, with C for its slot in the caller's frame."""
    return [
        (formal, f"*({_register_type(formal)} *)(t->local + args[{index}])")
        for index, formal in enumerate(formals)
        if isinstance(formal, Register)
    ]


def _register_type(register: Register) -> str:
    return c_type("pred" if register.bits == 1 else f"b{register.bits}")


def _lay_out_save_area(registers: list[Register]) -> _SaveArea:
    """Place the registers after the index of the step to resume at, the narrowest first."""
    slots = []
    offset = _RESUME_INDEX_SIZE
    for register in sorted(registers, key=lambda register: register.bits):
        size = max(register.bits // 8, 1)
        offset = align(offset, size)
        slots.append((register.c_name, f"*({_register_type(register)} *)(state + {offset})"))
        offset += size
    return _SaveArea(slots, offset)


def _resume_switch(save_areas: dict[int, _SaveArea], save_offset: int) -> list[str]:
    """Return C that restores the registers of a thread that is resuming, and jumps to where it left off."""
    lines = [f"u8 *state = t->local + fp + {save_offset};", "if (t->resuming) switch (*(u32 *)state) {"]
    for index, area in save_areas.items():
        restores = " ".join(f"{name} = {slot};" for name, slot in area.slots)
        lines.append(f"case {index}: {restores} goto resume{index};")
    lines.append("}")
    return lines
