"""The translation of one kernel, with every function that it can reach, into a C file.

This is the translator's entry point: `driver/kernel_library.py` calls `translate` and compiles the result. Each
function becomes a `Routine`. This module does the work that spans them: it follows the call graph, lays out shared
memory, finds the calls that may suspend, and sizes the stack.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.formats.buffers import align
from fatbin.vgpu.ptx.data import function_address, global_variables, parameter_offsets
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.routine import Routine
from fatbin.vgpu.ptx.syntax import Function, SymbolAddress, UnsupportedError, Variable

#: The bytes of stack that a thread gets on top of one frame for each function, when recursion makes its need unknown.
_RECURSIVE_STACK = 64 * 1024
_MIN_DYNAMIC_SHARED_ALIGNMENT = 16
_CALLEE = re.compile(r"CALLEE\(([^)]+)\)")


class Translation(NamedTuple):
    source: str
    instruction_count: int


def translate(module: PtxModule, kernel: str) -> Translation:
    """Return the kernel's C, or raise `UnsupportedError` for the first thing in its reach that we cannot run."""
    return _TranslationUnit(module, module.functions[kernel]).to_c()


class _TranslationUnit:
    """The routines of one kernel. Its public methods, other than `to_c`, are those of `step.EnclosingKernel`."""

    def __init__(self, module: PtxModule, kernel: Function) -> None:
        self._module = module
        self._kernel = kernel
        self._global_indices = {variable: index for index, variable in enumerate(global_variables(module))}
        self._shared_offsets: dict[Variable, int] = {}
        self._shared_size = 0
        self._site_count = 0
        self._headers: set[str] = set()
        self._routines: dict[Function, Routine] = {}
        #: The functions that an indirect call may reach. The dictionary serves as an ordered set.
        self._address_taken: dict[Function, None] = {}
        #: Why each of those that cannot be translated failed. That is an error only if a thread calls it.
        self._untranslatable: dict[Function, UnsupportedError] = {}
        self._take_addresses_in_initialisers()
        self._add_with_callees(kernel)
        self._add_indirect_callees()

    def function_named(self, name: str) -> Function | None:
        return self._module.functions.get(name)

    def take_address(self, function: Function) -> int:
        if function.body and not function.is_kernel:
            self._address_taken[function] = None
        return function_address(self._module, function.name)

    def include(self, header: str) -> None:
        self._headers.add(header)

    def new_site(self) -> str:
        index = self._site_count
        self._site_count += 1
        return f"&w->sites[{index}]"

    def address_of(self, variable: Variable, line: int) -> str:
        if variable in self._global_indices:
            return f"w->globals[{self._global_indices[variable]}]"
        if variable.space != "shared":
            raise UnsupportedError(f"the .{variable.space} variable {variable.name}", line)
        if _is_dynamic_shared(variable):
            return "(u64)(SHARED_BASE(w) + DYNAMIC_SHARED)"
        if variable not in self._shared_offsets:
            offset = align(self._shared_size, variable.alignment)
            self._shared_offsets[variable] = offset
            self._shared_size = offset + variable.size
        return f"(u64)(SHARED_BASE(w) + {self._shared_offsets[variable]})"

    def to_c(self) -> Translation:
        c_names = {function: f"routine{index}" for index, function in enumerate(self._routines)}
        suspending = self._suspending_functions()

        lines = [f'#include "{header}"' for header in ("kernel.h", *sorted(self._headers))]
        lines.append(f"enum {{ DYNAMIC_SHARED = {self._dynamic_shared_offset()} }};")
        lines += [f"ROUTINE({c_name});" for c_name in c_names.values()]
        lines += self._indirect_call_lookup(c_names)
        for routine in self._routines.values():
            lines.append(self._definition(routine, c_names, suspending))

        stack_size = self._stack_size()  # This needs the frame sizes, which the definitions have set.
        suspends = int(self._kernel in suspending)
        param_size = max((offset + param.size for param, offset in parameter_offsets(self._kernel).items()), default=0)
        lines.append(f"KERNEL({suspends}, {param_size}, {stack_size}, {self._shared_size}, {self._site_count})")
        return Translation("\n".join(lines) + "\n", sum(len(routine.steps) for routine in self._routines.values()))

    def _take_addresses_in_initialisers(self) -> None:
        for variable in self._global_indices:
            for value in variable.values.values():
                if isinstance(value, SymbolAddress) and value.name in self._module.functions:
                    self.take_address(self._module.functions[value.name])

    def _add_with_callees(self, root: Function) -> None:
        """Translate a function and everything that it reaches by direct calls."""
        worklist = [root]
        while worklist:
            function = worklist.pop()
            if function not in self._routines:
                routine = Routine(function, self._module.body(function), self)
                self._routines[function] = routine
                worklist += [callee for callee in routine.callees if callee]

    def _add_indirect_callees(self) -> None:
        """If any routine makes an indirect call, translate every function whose address is taken.

        Those functions may take further addresses, so this repeats until none is left.
        """
        while any(None in routine.callees for routine in self._routines.values()):
            pending = self._address_taken.keys() - self._routines.keys() - self._untranslatable.keys()
            if not pending:
                return
            for function in sorted(pending, key=lambda function: function.line):
                self._try_adding(function)

    def _try_adding(self, function: Function) -> None:
        routines_before = dict(self._routines)
        try:
            self._add_with_callees(function)
        except UnsupportedError as error:
            self._routines = routines_before
            self._untranslatable[function] = error

    def _possible_callees(self, callees: Sequence[Function | None]) -> set[Function]:
        """Return the callees, with every function that an indirect call may reach in place of None."""
        functions = {callee for callee in callees if callee}
        if None in callees:
            functions |= self._address_taken.keys() & self._routines.keys()
        return functions

    def _call_graph(self) -> dict[Function, set[Function]]:
        return {function: self._possible_callees(routine.callees) for function, routine in self._routines.items()}

    def _suspending_functions(self) -> set[Function]:
        """Return the functions that may suspend, by themselves or in something that they call."""
        graph = self._call_graph()
        suspending = {function for function, routine in self._routines.items() if routine.suspends}
        while True:
            callers = {function for function, callees in graph.items() if callees & suspending}
            if callers <= suspending:
                return suspending
            suspending |= callers

    def _stack_size(self) -> int:
        """Return the bytes of local memory that the deepest chain of calls needs, working up from the leaves."""
        unsized = self._call_graph()
        sizes: dict[Function, int] = {}
        while self._kernel not in sizes:
            ready = [function for function, callees in unsized.items() if callees <= sizes.keys()]
            if not ready:  # The call graph has a cycle.
                return _RECURSIVE_STACK + sum(routine.frame_size for routine in self._routines.values())
            for function in ready:
                callees = unsized.pop(function)
                deepest_call = max((sizes[callee] for callee in callees), default=0)
                sizes[function] = self._routines[function].frame_size + deepest_call
        return sizes[self._kernel]

    def _dynamic_shared_offset(self) -> int:
        """Return where dynamic shared memory starts, which is after the static shared variables."""
        alignment = _MIN_DYNAMIC_SHARED_ALIGNMENT
        for variable in self._module.variables.values():
            if _is_dynamic_shared(variable):
                alignment = max(alignment, variable.alignment)
        return align(self._shared_size, alignment)

    def _definition(self, routine: Routine, c_names: dict[Function, str], suspending: set[Function]) -> str:
        """Return a routine's C, with the C name of each direct callee in place of its `CALLEE(...)` placeholder."""
        calls = [step for step in routine.steps if step.callees]
        suspending_calls = {step for step in calls if self._possible_callees(step.callees) & suspending}
        text = routine.to_c(c_names[routine.function], suspending_calls)
        return _CALLEE.sub(lambda match: c_names[self._module.functions[match[1]]], text)

    def _indirect_call_lookup(self, c_names: dict[Function, str]) -> list[str]:
        """Return the C of `routine_at`, which finds the routine at an address and checks its count of arguments."""
        cases = []
        for function in self._address_taken:
            if function in c_names:
                address = function_address(self._module, function.name)
                count = len(function.formals)
                cases.append(f"case {address:#x}: if (count == {count}) return {c_names[function]}; break;")
        for function, error in self._untranslatable.items():
            address = function_address(self._module, function.name)
            cases.append(f"case {address:#x}: w->refuse(t, {_c_string(str(error))}, line);")
        return [
            "static Routine *routine_at(const Worker *w, Thread *t, u64 address, int count, int line) {",
            f"switch (address) {{ {' '.join(cases)} }}",
            "fail(BAD_CALL, address, 0, line);",
            "}",
        ]


def _is_dynamic_shared(variable: Variable) -> bool:
    return variable.space == "shared" and variable.size == 0


def _c_string(text: str) -> str:
    """Return a C string literal, with an apostrophe in place of any character that might need an escape."""
    safe = "".join(character if character.isalnum() or character in " .:()_%$" else "'" for character in text)
    return f'"{safe}"'
