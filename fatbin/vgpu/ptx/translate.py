"""One kernel, with all that it can call, as a C file."""

from __future__ import annotations

from fatbin.formats.buffers import align
from fatbin.vgpu.ptx.data import function_address, global_variables
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.routine import Routine
from fatbin.vgpu.ptx.syntax import Function, Reference, UnsupportedError, Variable

#: What a thread gets on top of the frames, where recursion leaves its need unknown.
_RECURSIVE_STACK = 64 << 10


def translate(module: PtxModule, kernel: str) -> str:
    """Raises `UnsupportedError` for the first thing in the kernel's reach that we cannot run."""
    return _Program(module, module.functions[kernel]).write()


class _Program:
    def __init__(self, module: PtxModule, kernel: Function) -> None:
        self._module, self._kernel = module, kernel
        self._globals = {variable: index for index, variable in enumerate(global_variables(module))}
        self._shared: dict[Variable, int] = {}
        self._shared_size = self._sites = 0
        #: The functions that a call through a pointer may reach.
        self._pointed_at: dict[Function, None] = {}
        for variable in self._globals:
            for value in variable.values.values():
                if isinstance(value, Reference) and value.name in module.functions:
                    self.take_address(module.functions[value.name])
        self._routines: dict[Function, Routine] = {}
        #: Why a function that only a pointer leads to cannot run. That matters only if it is called.
        self._broken: dict[Function, UnsupportedError] = {}
        self._add(kernel)
        while self._calls_by_pointer() and (
            more := self._pointed_at.keys() - self._routines.keys() - self._broken.keys()
        ):
            for function in sorted(more, key=lambda function: function.line):
                self._try_adding(function)

    def function_named(self, name: str) -> Function | None:
        return self._module.functions.get(name)

    def take_address(self, function: Function) -> int:
        if function.body and not function.is_kernel:
            self._pointed_at[function] = None
        return function_address(self._module, function.name)

    def new_site(self) -> str:
        self._sites += 1
        return f"&w->sites[{self._sites - 1}]"

    def address_of(self, variable: Variable, line: int) -> str:
        if variable in self._globals:
            return f"w->globals[{self._globals[variable]}]"
        if variable.space != "shared":
            raise UnsupportedError(f"the .{variable.space} variable {variable.name}", line)
        if not variable.size:
            return "(u64)DYNAMIC_SHARED"
        if variable not in self._shared:
            self._shared[variable] = align(self._shared_size, variable.alignment)
            self._shared_size = self._shared[variable] + variable.size
        return f"{self._shared[variable]}ull"

    def write(self) -> str:
        names = {function: f"f{index}" for index, function in enumerate(self._routines)}
        suspending = self._suspending()
        bodies = []
        for function, routine in self._routines.items():
            calls = {
                step for step in routine.steps if step.calls and suspending.intersection(self._callees(step.calls))
            }
            text = routine.write(names[function], calls)
            for callee in dict.fromkeys(callee for step in routine.steps for callee in step.calls if callee):
                text = text.replace(f"CALLEE({callee.name})", names[callee])
            bodies.append(text)
        cases = [
            f"case {function_address(self._module, function.name):#x}: "
            f"if (count == {len(function.results) + len(function.params)}) return {names[function]}; break;"
            for function in self._pointed_at
            if function in names
        ] + [
            f'case {function_address(self._module, function.name):#x}: w->refuse(w, t, "{_quoted(error)}", line);'
            for function, error in self._broken.items()
        ]
        alignment = max(
            (v.alignment for v in self._module.variables.values() if v.space == "shared" and not v.size), default=1
        )
        return "\n".join(
            [
                '#include "kernel.h"',
                f"enum {{ DYNAMIC_SHARED = {align(self._shared_size, max(alignment, 16))} }};",
                *(
                    f"{'inline __attribute__((always_inline)) ' * (name == 'f0')}ROUTINE({name});"
                    for name in names.values()
                ),
                "static Routine *routine_at(Worker *w, Thread *t, u64 address, int count, int line) {",
                f"switch (address) {{ {' '.join(cases)} }}",
                "fail(BAD_CALL, address, 0, line);",
                "}",
                *bodies,
                f"KERNEL(f0, {int(self._kernel in suspending)}, {self._stack_size()}, {self._shared_size}, "
                f"{self._sites})",
                "",
            ]
        )

    def _add(self, first: Function) -> None:
        waiting = [first]
        while waiting:
            function = waiting.pop()
            if function not in self._routines:
                routine = self._routines[function] = Routine(function, self._module.body(function), self)
                waiting += [callee for step in routine.steps for callee in step.calls if callee]

    def _try_adding(self, function: Function) -> None:
        before = dict(self._routines)
        try:
            self._add(function)
        except UnsupportedError as error:
            self._routines, self._broken[function] = before, error

    def _calls_by_pointer(self) -> bool:
        return any(None in step.calls for routine in self._routines.values() for step in routine.steps)

    def _callees(self, calls: list[Function | None]) -> set[Function]:
        pointed_at = self._pointed_at.keys() & self._routines.keys() if None in calls else set()
        return {callee for callee in calls if callee} | pointed_at

    def _call_graph(self) -> dict[Function, set[Function]]:
        return {
            function: self._callees([callee for step in routine.steps for callee in step.calls])
            for function, routine in self._routines.items()
        }

    def _suspending(self) -> set[Function]:
        graph = self._call_graph()
        found = {function for function, routine in self._routines.items() if routine.suspends}
        while more := {function for function, callees in graph.items() if function not in found and callees & found}:
            found |= more
        return found

    def _stack_size(self) -> int:
        graph, needs = self._call_graph(), dict[Function, int]()
        while ready := [
            function for function, callees in graph.items() if function not in needs and callees <= needs.keys()
        ]:
            for function in ready:
                needs[function] = self._routines[function].frame_size + max(
                    map(needs.__getitem__, graph[function]), default=0
                )
        return needs.get(
            self._kernel, _RECURSIVE_STACK + sum(routine.frame_size for routine in self._routines.values())
        )


def _quoted(error: Exception) -> str:
    return "".join(character if character.isalnum() or character in " .:()_%$" else "'" for character in str(error))
