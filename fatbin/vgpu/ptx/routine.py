"""One PTX function as one C function.

Every function has the same C type, `Routine`. Its frame lies in the thread's local memory, at offset `fp`, and holds
its local variables, the parameters of the calls that it makes, and while it is suspended, its live registers.
`args` has the offsets of its own results and parameters, which lie in its caller's frame.
"""

from __future__ import annotations

from typing import Protocol

from fatbin.formats.buffers import align
from fatbin.vgpu.ptx import flow
from fatbin.vgpu.ptx.instructions import translate_step
from fatbin.vgpu.ptx.step import RESUME, SUSPEND, Step, c_type
from fatbin.vgpu.ptx.syntax import Body, Function, Register, UnsupportedError, Variable

FRAME_ALIGNMENT = 64


class Program(Protocol):
    """What the functions of one kernel share."""

    def address_of(self, variable: Variable, line: int) -> str: ...
    def function_named(self, name: str) -> Function | None: ...
    def take_address(self, function: Function) -> int: ...
    def new_site(self) -> str: ...


class Routine:
    def __init__(self, function: Function, body: Body, program: Program) -> None:
        self.function, self._program = function, program
        self.function_named, self.take_address, self.new_site = (
            program.function_named,
            program.take_address,
            program.new_site,
        )
        #: The part of the frame that PTX can address.
        self._visible = 0
        self._addresses = self._formals()
        for variable in body.variables:
            if variable.space in ("local", "param"):
                offset = self._reserve(variable.size, variable.alignment)
                self._addresses[variable] = f"(LOCAL_WINDOW + fp + {offset})"
        self.steps = [translate_step(Step(instruction, self)) for instruction in body.instructions]
        self._let_spinners_yield()
        self.suspends = any(SUSPEND in step.code and not step.calls for step in self.steps)
        self.frame_size = 0

    def address_of(self, variable: Variable) -> str:
        return self._addresses.get(variable) or self._program.address_of(variable, self.function.line)

    def new_slot(self, size: int) -> str:
        return f"(LOCAL_WINDOW + fp + {self._reserve(size, size)})"

    def write(self, name: str, suspending_calls: set[Step]) -> str:
        """The C. `suspending_calls` are the steps whose callee may suspend."""
        points = [
            i
            for i, step in enumerate(self.steps)
            if SUSPEND in step.code and (not step.calls or step in suspending_calls)
        ]
        outputs = [result for result in self.function.results if isinstance(result, Register)]
        live = flow.live_registers(self.steps, points, outputs) if points else {}
        saves = {index: _save_area(registers) for index, registers in live.items()}
        state = align(self._visible, 16)
        self.frame_size = align(state + max((size for _, size in saves.values()), default=1), FRAME_ALIGNMENT)

        formals = [*self.function.results, *self.function.params]
        passed = [(index, item) for index, item in enumerate(formals) if isinstance(item, Register)]
        registers = {register for step in self.steps for register in step.reads | step.writes}
        registers.update(item for _, item in passed)
        lines = [f"ROUTINE({name}) {{ /* {self.function.name} */"]
        lines.append(f"enum {{ VISIBLE = {self._visible}, FRAME = {self.frame_size} }};")
        lines += [f"{_c_type(register)} {register.name} = 0;" for register in sorted(registers, key=lambda r: r.name)]
        if not self.function.is_kernel:
            lines.append(f"if (fp + FRAME > w->local_size) fail(STACK_OVERFLOW, 0, 0, {self.function.line});")
        if points:
            lines += [f"u8 *state = t->local + fp + {state};", "if (t->resuming) switch (*(u32 *)state) {"]
            for index, (slots, _) in saves.items():
                lines.append(
                    f"case {index}: {' '.join(f'{name} = {slot};' for name, slot in slots)} goto resume{index};"
                )
            lines.append("}")
        lines += [f"{item.name} = *({_c_type(item)} *)(t->local + args[{index}]);" for index, item in passed]

        targets = {label.index for step in self.steps for label in step.jumps}
        for index, step in enumerate(self.steps):
            marks = {SUSPEND: "", RESUME: ""}
            if index in saves:
                stores = " ".join(f"{slot} = {name};" for name, slot in saves[index][0])
                marks = {SUSPEND: f"{stores} *(u32 *)state = {index}; return SUSPENDED;", RESUME: f"resume{index}:;"}
            code = " ".join(marks.get(piece, piece) for piece in step.code)
            lines.append(f"{f'step{index}: ' * (index in targets)}{code}")
        lines.append(f"step{len(self.steps)}: finish:")
        lines += [f"*({_c_type(item)} *)(t->local + args[{i}]) = {item.name};" for i, item in passed if item in outputs]
        return "\n".join([*lines, "return RETURNED;", "}"])

    def _formals(self) -> dict[Variable, str]:
        addresses, offset = {}, 0
        for index, item in enumerate([*self.function.results, *self.function.params]):
            if isinstance(item, Variable):
                offset = align(offset, item.alignment)
                in_caller = f"(LOCAL_WINDOW + args[{index}])"
                addresses[item] = f"(PARAM_WINDOW + {offset})" if self.function.is_kernel else in_caller
                offset += item.size
        return addresses

    def _reserve(self, size: int, alignment: int) -> int:
        offset = align(self._visible, alignment)
        self._visible = offset + size
        if self._visible > 512 << 10:
            raise UnsupportedError("more than 512 KB of local memory", self.function.line)
        return offset

    def _let_spinners_yield(self) -> None:
        """A thread that polls must let the others run. Outside a kernel's own body, the loop may be the caller's."""
        read = {register for step in self.steps for register in step.reads}
        for step, looped in zip(self.steps, flow.in_loops(self.steps), strict=True):
            if step.may_spin and step.writes & read and (looped or not self.function.is_kernel):
                opening, *rest = step.code
                step.code = [opening]
                step.suspend("YIELDING")
                step.code += rest


def _c_type(register: Register) -> str:
    return c_type("pred" if register.bits == 1 else f"b{register.bits}")


def _save_area(registers: list[Register]) -> tuple[list[tuple[str, str]], int]:
    """Where each register is kept, after the number of the step to resume at; and the size of it all."""
    slots, offset = [], 4
    for register in sorted(registers, key=lambda register: register.bits):
        size = max(register.bits // 8, 1)
        offset = align(offset, size)
        slots.append((register.name, f"*({_c_type(register)} *)(state + {offset})"))
        offset += size
    return slots, offset
