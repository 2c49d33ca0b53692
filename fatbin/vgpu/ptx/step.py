"""A step is one PTX instruction together with its C, and with its effects on registers and on control flow.

`routine` makes a `Step` of each instruction, a handler in `instructions/` fills it in, and `routine` joins the code
of the steps. A handler reads and writes operands only through the step, which records the registers for `flow`.

In the generated C, `t` is the `Thread` and `w` is the `Worker` of `driver/library/abi.h`. To support another special
register, add it to `_SPECIAL_REGISTERS`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from fatbin.vgpu.ptx.data import literal_bits, low_bits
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
    is_packed,
    is_signed,
    type_bits,
)

#: These placeholders in a step's code mark where the thread leaves for the scheduler and where it comes back.
#: `Step.to_c` replaces them, since whether a call suspends is known only once every function is translated.
SUSPEND = "@suspend"
RESUME = "@resume"

#: The carry flag of extended-precision arithmetic, which the PTX manual calls CC.CF.
CARRY = Register("carry", 1)

#: The float types that C computes with directly.
_NATIVE_FLOATS = ("f32", "f64")

#: The C of each special register. `{}` stands for the index of its component x, y or z.
_SPECIAL_REGISTERS = {
    "%tid": "t->tid[{}]",
    "%ntid": "w->ntid[{}]",
    "%ctaid": "w->ctaid[{}]",
    "%nctaid": "w->nctaid[{}]",
    "%laneid": "LANE",
    "%warpid": "(INDEX_IN_BLOCK / 32)",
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
    "%aggr_smem_size": "w->shared_size",
    "%clusterid": "(w->ctaid[{0}] / w->cluster_nctaid[{0}])",
    "%nclusterid": "(w->nctaid[{0}] / w->cluster_nctaid[{0}])",
    "%cluster_ctaid": "(w->ctaid[{0}] % w->cluster_nctaid[{0}])",
    "%cluster_nctaid": "w->cluster_nctaid[{}]",
    "%cluster_ctarank": "w->cluster_rank",
    "%cluster_nctarank": "w->cluster_size",
    "%is_explicit_cluster": "w->is_explicit_cluster",
    **{f"%envreg{number}": "0" for number in range(32)},
    # Cooperative groups look for the barrier of a cooperative launch at the address that these two make.
    "%envreg1": "(w->grid_workspace >> 32)",
    "%envreg2": "(u32)w->grid_workspace",
}
#: Cooperative groups keep the barriers of tiles wider than a warp in shared memory that the driver reserves.
_RESERVED_SHARED = Variable("%reserved_smem_offset_1", "shared", "b8", size=1024, alignment=16)


def c_type(ptx_type: str) -> str:
    """Return the type of `runtime/kernel.h` that holds a value. Half-precision and packed values are held as bits."""
    if ptx_type == "pred":
        return "bool"
    if ptx_type in _NATIVE_FLOATS:
        return ptx_type
    if is_signed(ptx_type) and not is_packed(ptx_type):
        return ptx_type
    return f"u{type_bits(ptx_type)}"


def register_type(register: Register) -> str:
    return c_type("pred" if register.bits == 1 else f"b{register.bits}")


def register_bytes(register: Register) -> int:
    return max(register.bits // 8, 1)


def declare_registers(registers: Iterable[Register]) -> list[str]:
    """Return C that declares each register as a local variable."""
    return sorted(f"{register_type(register)} {register.c_name} = 0;" for register in registers)


def is_sink(operand: Operand | Register) -> bool:
    """Return whether the operand is the sink symbol `_`, which discards a value."""
    return isinstance(operand, Name) and operand.text == "_"


class EnclosingFunction(Protocol):
    """What a step needs of the function that it is in. `routine.Routine` provides it."""

    function: Function

    def address_of(self, variable: Variable) -> str:
        """Return C for the variable's address in its own state space."""

    def site_of(self, base: Register, size: int) -> str:
        """Return C for the `Site` that accesses of this size share, until `base` is next written."""

    def new_slot(self, size: int) -> str:
        """Reserve `size` bytes in the function's frame, and return C for their address."""


class EnclosingKernel(Protocol):
    """What all the functions of one kernel share. `translate` provides it."""

    def address_of(self, variable: Variable, line: int) -> str:
        """Return C for the address of a global, constant or shared variable. An error names `line`."""

    def function_named(self, name: str) -> Function | None:
        """Return the module's function of this name, if it has one."""

    def take_address(self, function: Function) -> int:
        """Return the function's address, and note that an indirect call may reach it."""

    def include(self, header: str) -> None:
        """Note that the C needs this header of `runtime/`. Only `kernel.h` is always included."""

    def new_site(self) -> str:
        """Return C for a new `Site`, which caches the allocation that its accesses last touched."""


class Step:
    """One instruction and its translation.

    A handler must consume every modifier, with `take`, `require`, `accept` or `ignore`. Any that remains makes the
    instruction unsupported, so that no modifier is ever dropped by accident.
    """

    def __init__(self, instruction: Instruction, routine: EnclosingFunction, kernel: EnclosingKernel) -> None:
        self.instruction = instruction
        self.routine = routine
        self.kernel = kernel
        self.line = instruction.line
        self.operands = instruction.operands
        #: The modifiers that are types, in their order. They need not be consumed.
        self.types = [word for word in instruction.modifiers if type_bits(word)]
        self.remaining_modifiers = [word for word in instruction.modifiers if word not in self.types]
        #: The pieces of C, which are joined into one line.
        self.code: list[str] = []
        self.reads: set[Register] = set()
        self.writes: set[Register] = set()
        self.branch_targets: list[Label] = []
        #: The function that the step calls, if it is a call. None stands for the callee of an indirect call.
        self.callees: list[Function | None] = []
        #: Whether a thread may be polling with this step, provided that it is in a loop and its result is used.
        self.may_spin = False

    def unsupported(self, detail: str = "") -> UnsupportedError:
        return UnsupportedError(f"the instruction {self.instruction}{detail}", self.line)

    @property
    def type(self) -> str:
        """The instruction's last type. Where it has two, that is the type of the sources."""
        if not self.types:
            raise self.unsupported()
        return self.types[-1]

    def take(self, *choices: str) -> str | None:
        """Consume all of these modifiers, and return the first that the instruction has, if any."""
        found = [word for word in self.remaining_modifiers if word in choices]
        if not found:
            return None
        self.remaining_modifiers = [word for word in self.remaining_modifiers if word not in choices]
        return found[0]

    def require(self, *choices: str) -> str:
        """Do as `take` does, for an instruction that is unsupported without one of the choices."""
        modifier = self.take(*choices)
        if modifier is None:
            raise self.unsupported()
        return modifier

    def accept(self, modifier: str) -> bool:
        """Consume the modifier, and return whether the instruction has it."""
        return self.take(modifier) is not None

    def ignore(self, *modifiers: str) -> None:
        """Consume modifiers that make no difference to the translation."""
        self.take(*modifiers)

    def operand(self, index: int) -> Operand:
        if index >= len(self.operands):
            raise self.unsupported(" with so few operands")
        return self.operands[index]

    def resolve(self, operand: Operand | Register) -> object:
        """Return what a name stands for, or None if it is not declared. Any other operand stands for itself."""
        if not isinstance(operand, Name):
            return operand
        found = operand.scope.find(operand.text) or self.kernel.function_named(operand.text)
        if isinstance(found, Vector) and operand.component:
            index = max("xyzw".find(operand.component), "rgba".find(operand.component))
            return found.items[index % len(found.items)]
        return found

    def elements(self, index: int) -> tuple[Operand | Register, ...]:
        """Return the elements of the vector operand at `index`. A scalar operand is its own only element."""
        operand = self.operand(index)
        found = self.resolve(operand)
        return found.items if isinstance(found, Vector) else (operand,)

    def read(self, operand: int | Operand | Register, ptx_type: str) -> str:
        """Return the value of an operand, or of the operand at an index, as a C expression of `c_type(ptx_type)`."""
        if isinstance(operand, int):
            operand = self.operand(operand)
        bits = self._read_bits(operand, ptx_type)
        if isinstance(operand, Name) and operand.negated:
            return f"(!{bits})"
        if ptx_type in _NATIVE_FLOATS:
            return f"as_{ptx_type}({bits})"
        return f"(({c_type(ptx_type)}){bits})"

    def write(self, operand: int | Operand | Register, ptx_type: str, value: str) -> None:
        """Add C that stores `value` in an operand. A signed value is sign-extended if the register is wider."""
        if isinstance(operand, int):
            operand = self.operand(operand)
        register = self.resolve(operand)
        if is_sink(operand):
            self.code.append(f"(void)({value});")
        elif isinstance(register, Register):
            self.writes.add(register)
            cast = f"bits_{ptx_type}" if ptx_type in _NATIVE_FLOATS else f"({c_type(ptx_type)})"
            self.code.append(f"{register.c_name} = {cast}({value});")
        else:
            raise self.unsupported(" with this destination")

    def address(self, index: int) -> Name | Number:
        """Return what lies between the square brackets of the operand at `index`."""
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
        """Add C that leaves for the scheduler, which resumes the thread once the `Wait` of `abi.h` is over."""
        self.code += [f"t->wait = {wait}; t->line = {self.line};", SUSPEND, RESUME, "t->resuming = false;"]

    def to_c(self, index: int, *, labelled: bool, suspends: bool) -> str:
        """Return the line of C for this step, which is at `index` in its function. `chunks` explains `state`."""
        replacements = {SUSPEND: "", RESUME: ""}
        if suspends:
            replacements = {SUSPEND: f"state->next = {2 * index + 1}; return SUSPENDED;", RESUME: f"resume{index}:;"}
        line = " ".join(replacements.get(piece, piece) for piece in self.code)
        return f"step{index}: {line}" if labelled else line

    def _read_bits(self, operand: Operand | Register, ptx_type: str) -> str:
        """Return C for the operand's bit pattern, as an unsigned integer."""
        found = self.resolve(operand)
        plus_offset = ""
        if isinstance(operand, Name) and operand.offset:
            plus_offset = f" + {low_bits(operand.offset, 64)}ull"
        if isinstance(found, Register):
            self.reads.add(found)
            return f"({found.c_name}{plus_offset})" if plus_offset else found.c_name
        if isinstance(found, Number):
            pattern = low_bits(literal_bits(found, ptx_type), 64)
            return f"{pattern:#x}ull"
        if isinstance(found, Variable):
            return f"({self.routine.address_of(found)}{plus_offset})"
        if isinstance(found, Function):
            return f"{self.kernel.take_address(found):#x}"
        if not isinstance(operand, Name):
            raise self.unsupported(" with this operand")
        if operand.text == _RESERVED_SHARED.name:
            return self.routine.address_of(_RESERVED_SHARED)
        if operand.text not in _SPECIAL_REGISTERS:
            raise self.unsupported(f" with {operand.text}")
        dimension = max("xyz".find(operand.component), 0)
        return _SPECIAL_REGISTERS[operand.text].format(dimension)
