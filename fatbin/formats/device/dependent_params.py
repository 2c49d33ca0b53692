"""Names that clang 18 and later give to templates such as `template <auto N>` and `template <class T, T v>`.

clang writes `Tn` and the parameter's type before the argument, and libstdc++'s demangler does not know that form.
The type cannot just be cut out, because the rest of the name may refer back to its parts. So it moves into a
`sizeof...`, which the demangler reads and does not print, inside a call whose text is easy to remove.
"""

from __future__ import annotations

import re
from collections.abc import Callable

#: Returns None for a name that it cannot read.
Demangler = Callable[[str], "str | None"]

_DECLARATION = re.compile(r"(?:Tp)?Tn")
#: A function whose many template arguments give every back reference in a piece of a name something to refer to.
_CONTEXT = "_Z1fI" + "1a" * 100 + "Ev"
_OPEN, _CLOSE = "__fatbin_open", "__fatbin_close"
#: The demangler refuses a longer name whatever it holds.
_LONGEST_NAME = 1024


def demangle_with_dependent_params(name: str, demangler: Demangler) -> str | None:
    if len(name) > _LONGEST_NAME:
        return None
    for declaration in reversed(list(_DECLARATION.finditer(name))):  # An inner one comes after its outer one.
        if hidden := _hide_type(name[declaration.end() :], demangler):
            name = name[: declaration.start()] + hidden
    readable = demangler(name)
    return readable and readable.replace(f"{_OPEN}(1, ", "").replace(f", {_CLOSE})", "")


def _hide_type(text: str, demangler: Demangler) -> str | None:
    """`text` starts with a type and its argument: a literal `L...E`, an expression `X...E`, or a pack `J...E`."""

    def first_argument(arguments: str, followed_by: str) -> str | None:
        starts = (arguments[: end.start()] for end in re.finditer(followed_by, arguments) if end.start())
        return next((start for start in starts if demangler(f"{_CONTEXT}1aIXsP{start}EEE")), None)

    type_ = first_argument(text, followed_by="[LXJ]")
    if type_ is None:
        return None
    rest = text.removeprefix(type_)
    pack = "J" if rest.startswith("J") else ""
    rest = rest.removeprefix(pack)
    argument = first_argument(rest, followed_by="(?<=E)")
    if argument is None:
        return None
    value = argument[1:-1] if argument.startswith("X") else argument
    call = f"cl{len(_OPEN)}{_OPEN}sP{type_}E{value}{len(_CLOSE)}{_CLOSE}E"
    return f"{pack}X{call}E{rest.removeprefix(argument)}"
