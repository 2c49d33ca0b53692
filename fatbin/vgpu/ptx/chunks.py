"""The C of a routine that suspends, or that is long: chunks of steps, each a C function of its own.

`routine` uses this in place of one plain C function. A register whose value has to pass from one chunk to another,
or across a suspension, is a member of a struct in the routine's frame. Every other register is a local variable.
So no C function is large and nothing is saved at a suspension, which keeps clang's time linear in the kernel's length.

The struct's member `next` says where to go on: twice a step's index for its start, and one more for where it resumes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set

from fatbin.vgpu.ptx import flow
from fatbin.vgpu.ptx.step import Step, declare_registers, register_bytes, register_type
from fatbin.vgpu.ptx.syntax import Register

STEPS_PER_CHUNK = 256

_NEXT = Register("next", 32)


class Chunks:
    def __init__(self, c_name: str, steps: Sequence[Step], suspensions: Set[int], formals: Iterable[Register]) -> None:
        """`suspensions` has the index of each step that may suspend. `formals` are the parameters and results."""
        self._c_name = c_name
        self._steps = steps
        self._suspensions = suspensions
        self._starts = range(0, len(steps) + 1, STEPS_PER_CHUNK)  # The last chunk also has the end of the function.
        self._labels = flow.branch_targets(steps).union(self._starts)
        self._saved = flow.exposed_registers(steps, self._labels | suspensions).union(formals)
        #: The steps that another chunk jumps to, or runs on into.
        self._entries = set(self._starts)
        for start in self._starts:
            self._entries |= self._exits(start)
        #: The size of the struct. Its widest members come first, so it has no gaps.
        self.state_size = sum(map(register_bytes, [_NEXT, *self._saved]))

    def definitions(self, prologue: str, epilogue: str) -> Iterator[str]:
        """Yield the struct and the chunks. Each chunk starts with `prologue`, and returns through `epilogue`."""
        members = sorted([_NEXT, *self._saved], key=lambda register: (-register.bits, register.c_name))
        yield f"struct {self._c_name} {{"
        yield from (f"{register_type(register)} {register.c_name};" for register in members)
        yield "};"
        names = [register.c_name for register in members if register is not _NEXT]
        yield from (f"#define {name} state->{name}" for name in names)
        for start in self._starts:
            yield from self._chunk(start, prologue, epilogue)
        yield from (f"#undef {name}" for name in names)

    def dispatch(self, state_offset: int, on_entry: str) -> Iterator[str]:
        """Yield the routine's own body, which runs chunks until one does not jump. `on_entry` may use `state`."""
        yield f"struct {self._c_name} *state = (void *)(t->local + fp + {state_offset});"
        yield f"if (!t->resuming) {{ state->next = 0; {on_entry} }}"
        if len(self._starts) == 1:
            yield f"return {self._chunk_name(0)}(w, t, fp, args, state);"
            return
        names = ", ".join(map(self._chunk_name, self._starts))
        yield f"static __typeof__({self._chunk_name(0)}) *const chunks[] = {{{names}}};"
        yield "Outcome outcome = JUMPED;"
        yield f"while (outcome == JUMPED) outcome = chunks[state->next / {2 * STEPS_PER_CHUNK}](w, t, fp, args, state);"
        yield "return outcome;"

    def _chunk_name(self, start: int) -> str:
        return f"{self._c_name}_from{start}"

    def _exits(self, start: int) -> set[int]:
        """Return the steps of other chunks that the chunk at `start` branches to."""
        end = start + STEPS_PER_CHUNK
        return {index for index in flow.branch_targets(self._steps[start:end]) if not start <= index < end}

    def _chunk(self, start: int, prologue: str, epilogue: str) -> Iterator[str]:
        end = start + STEPS_PER_CHUNK
        steps = self._steps[start:end]
        yield f"CHUNK({self._chunk_name(start)}, {self._c_name}) {{ {prologue}"
        yield from declare_registers(flow.used_registers(steps) - self._saved)
        yield "switch (state->next) {"
        for index in range(start, end):
            if index in self._entries:
                yield f"case {2 * index}: goto step{index};"
            if index in self._suspensions:
                yield f"case {2 * index + 1}: goto resume{index};"
        yield "default: __builtin_unreachable(); }"
        for index, step in enumerate(steps, start):
            yield step.to_c(index, labelled=index in self._labels, suspends=index in self._suspensions)
        if end > len(self._steps):
            yield f"step{len(self._steps)}: goto finish;"
        else:
            yield f"step{end}: state->next = {2 * end}; return JUMPED;"
        for index in sorted(self._exits(start) - {end}):
            yield f"step{index}: state->next = {2 * index}; return JUMPED;"
        yield f"finish: {epilogue} }}"
