"""The command line of one of NVIDIA's tools, from which the flags that we act on are taken one by one."""

from __future__ import annotations

from collections.abc import Sequence

from fatbin.errors import InputError
from fatbin.targets.arch_list import buildable
from fatbin.targets.target import Target


class ToolLine:
    def __init__(self, tool: str, words: Sequence[str]) -> None:
        self.tool = tool
        #: What has not been taken yet.
        self.words = list(words)

    def take_flag(self, *names: str) -> bool:
        others = [word for word in self.words if word not in names]
        is_given = len(others) < len(self.words)
        self.words = others
        return is_given

    def take_values(self, *names: str) -> list[str]:
        """Each may be given as `name value` or as `name=value`."""
        values = []
        others = []
        words = iter(self.words)
        for word in words:
            name, equals, value = word.partition("=")
            if name not in names:
                others.append(word)
            elif equals:
                values.append(value)
            elif (following := next(words, None)) is not None:
                values.append(following)
            else:
                raise self.error(f"{name} needs a value")
        self.words = others
        return values

    def take_last(self, *names: str) -> str | None:
        values = self.take_values(*names)
        return values[-1] if values else None

    def take_target(self, *names: str) -> Target | None:
        name = self.take_last(*names)
        if name is None:
            return None
        target = Target.parse(name)
        if target not in buildable():
            raise self.error(f"cannot make a cubin for {name}; name a real GPU from sm_35 on, as in {names[0]} sm_80")
        return target

    def error(self, message: str) -> InputError:
        return InputError(f"{self.tool}: {message}")
