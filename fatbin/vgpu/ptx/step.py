"""One instruction on its way to C: what the tables in `instructions/` read operands through and write code into."""

from __future__ import annotations

from typing import Protocol

from fatbin.vgpu.ptx.data import literal_bits
from fatbin.vgpu.ptx.syntax import (
    Address,
    Function,
    Instruction,
    Label,
    Name,
    Number,
    Operand,
    Register,
    UnsupportedError,
    Variable,
    Vector,
    type_bits,
)

#: In a step's code, where the thread leaves for the scheduler and where it comes back.
SUSPEND = "@suspend"
RESUME = "@resume"

CARRY = Register("carry", 1)

_SPECIAL = {
    "%tid": "t->tid[{}]",
    "%ntid": "w->ntid[{}]",
    "%ctaid": "w->ctaid[{}]",
    "%nctaid": "w->nctaid[{}]",
    "%laneid": "LANE",
    "%warpid": "(t->index / 32)",
    "%nwarpid": "64",
    "%smid": "w->smid",
    "%nsmid": "8",
    "%gridid": "w->grid_id",
    "%lanemask_eq": "(1u << LANE)",
    "%lanemask_le": "((2u << LANE) - 1)",
    "%lanemask_lt": "((1u << LANE) - 1)",
    "%lanemask_ge": "(~0u << LANE)",
    "%lanemask_gt": "(~1u << LANE)",
    "%clock": "w->now()",
    "%clock_hi": "(w->now() >> 32)",
    "%clock64": "w->now()",
    "%globaltimer": "w->now()",
    "%globaltimer_lo": "w->now()",
    "%globaltimer_hi": "(w->now() >> 32)",
    "%dynamic_smem_size": "w->dynamic_shared",
    "%total_smem_size": "w->shared_size",
    **{f"%envreg{number}": "0" for number in range(32)},
}


def c_type(kind: str) -> str:
    """Half-precision values are held as their bits."""
    bits = type_bits(kind)
    return (
        "bool" if bits == 1 else kind if kind in ("f32", "f64") or (kind[0] == "s" and "x" not in kind) else f"u{bits}"
    )


class Place(Protocol):
    """What a step needs to know of the function and the kernel around it."""

    function: Function

    def address_of(self, variable: Variable) -> str:
        """The variable's address in its own state space, as C."""

    def function_named(self, name: str) -> Function | None: ...
    def take_address(self, function: Function) -> int: ...
    def new_site(self) -> str: ...
    def new_slot(self, size: int) -> str: ...


class Step:
    def __init__(self, instruction: Instruction, place: Place) -> None:
        self.instruction, self.place, self.line = instruction, place, instruction.line
        self.operands = instruction.operands
        self.types = [word for word in instruction.modifiers if type_bits(word)]
        #: The modifiers that no table has accounted for. Any that is left makes the instruction unsupported.
        self.modifiers = [word for word in instruction.modifiers if not type_bits(word)]
        self.code: list[str] = []
        self.reads: set[Register] = set()
        self.writes: set[Register] = set()
        self.jumps: list[Label] = []
        self.falls_through = True
        #: For a call: whom, or None if through a pointer.
        self.calls: list[Function | None] = []
        #: Whether it may be how a thread waits for another, if it is in a loop and its result is used.
        self.may_spin = False

    def unsupported(self, why: str = "") -> UnsupportedError:
        return UnsupportedError(f"the instruction {self.instruction}{why}", self.line)

    @property
    def type(self) -> str:
        if not self.types:
            raise self.unsupported()
        return self.types[-1]

    def pick(self, *choices: str) -> str | None:
        """Account for whichever of these modifiers it has."""
        found = [word for word in self.modifiers if word in choices]
        self.modifiers = [word for word in self.modifiers if word not in choices]
        return found[0] if found else None

    def has(self, modifier: str) -> bool:
        return self.pick(modifier) is not None

    def operand(self, index: int) -> Operand:
        if index >= len(self.operands):
            raise self.unsupported(" with so few operands")
        return self.operands[index]

    def resolve(self, operand: Operand | Register) -> object:
        """What a name stands for; any other operand stands for itself."""
        if not isinstance(operand, Name):
            return operand
        found = operand.scope.find(operand.text) or self.place.function_named(operand.text)
        if isinstance(found, Vector) and operand.part:
            return found.items[max("xyzw".find(operand.part), "rgba".find(operand.part)) % len(found.items)]
        return found

    def lanes(self, operand: Operand) -> tuple[Operand | Register, ...]:
        """The elements of a vector; a scalar is its only one."""
        found = self.resolve(operand)
        return found.items if isinstance(found, Vector) else (operand,)

    def read(self, operand: int | Operand | Register, kind: str) -> str:
        """The operand's value as a C expression of `c_type(kind)`."""
        operand = self.operand(operand) if isinstance(operand, int) else operand
        bits = self._bits(operand, kind)
        if isinstance(operand, Name) and operand.negated:
            return f"(!{bits})"
        return f"as_{kind}({bits})" if kind in ("f32", "f64") else f"(({c_type(kind)}){bits})"

    def write(self, operand: int | Operand | Register, kind: str, value: str) -> None:
        """A register wider than a signed `kind` gets the sign extended."""
        operand = self.operand(operand) if isinstance(operand, int) else operand
        register = self.resolve(operand)
        if isinstance(operand, Name) and operand.text == "_":
            self.code.append(f"(void)({value});")
        elif isinstance(register, Register):
            self.writes.add(register)
            cast = f"bits_{kind}" if kind in ("f32", "f64") else f"({c_type(kind)})"
            self.code.append(f"{register.name} = {cast}({value});")
        else:
            raise self.unsupported(" with this destination")

    def address(self, index: int) -> Name | Number:
        operand = self.operand(index)
        if not isinstance(operand, Address):
            raise self.unsupported(" with this address")
        return operand.base

    def label(self, operand: Operand) -> Label:
        found = self.resolve(operand)
        if not isinstance(found, Label):
            raise self.unsupported(" with this label")
        return found

    def suspend(self, wait: str) -> None:
        """Leave for the scheduler, which resumes the thread once the `Wait` is over."""
        self.code += [f"t->wait = {wait}; t->line = {self.line};", SUSPEND, RESUME, "t->resuming = false;"]

    def _bits(self, operand: Operand | Register, kind: str) -> str:
        found = self.resolve(operand)
        offset = f" + {operand.offset % (1 << 64)}ull" if isinstance(operand, Name) and operand.offset else ""
        if isinstance(found, Register):
            self.reads.add(found)
            return f"({found.name}{offset})" if offset else found.name
        if isinstance(found, Number):
            return f"{literal_bits(found, kind) % (1 << 64):#x}ull"
        if isinstance(found, Variable):
            return f"({self.place.address_of(found)}{offset})"
        if isinstance(found, Function):
            return f"{self.place.take_address(found):#x}"
        if isinstance(operand, Name) and operand.text in _SPECIAL:
            return _SPECIAL[operand.text].format(max("xyz".find(operand.part), 0))
        raise self.unsupported(f" with {operand.text}" if isinstance(operand, Name) else " with this operand")
