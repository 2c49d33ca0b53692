"""A module of LLVM IR, as the text that clang prints: one instruction a line, and no comments within one.

LLVM's C++ interface differs from one version to the next, and the user's clang may be any. Its text changes little.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from fatbin.builder.command import PassSettings
from fatbin.builder.passes.graphs import reachable, reversed_edges
from fatbin.formats.device.demangle import plain_name

#: What follows the `%` of a value or type, or the `@` of a symbol.
NAME = r'(?:[-\w$.]+|"[^"]*")'
VALUE = re.compile(f"%{NAME}")
#: The line that starts a block.
LABEL = re.compile(f"({NAME}):")

_DEFINITION = re.compile(r"^define [^@\n]*@(?P<name>" + NAME + r")\(.*\{$", re.MULTILINE)
_FUNCTION_END = "\n}\n"
_CONSTANT_EXPRESSION = re.compile(r"\b(?:getelementptr|addrspacecast|bitcast|inttoptr|ptrtoint) .*")
_LAST_WORD = re.compile(r'[%@]"[^"]*"$|\S+$')
_STRING_OR_MARK = re.compile(r'"[^"]*"|[][(){}<>,]')
_NAMED_TYPE = re.compile(rf"^(%{NAME}) = type (.*)", re.MULTILINE)
_TYPE_NODE = re.compile(r'^!(\d+) = !\{i64 0, !"_ZTS(\w+)"\}', re.MULTILINE)
_KERNEL_NODE = re.compile(r"^!\d+ = !\{ptr @(" + NAME + r'), !"kernel", i32 1', re.MULTILINE)


class IrFunction:
    """A definition. A pass edits `body`."""

    def __init__(self, name: str, signature: str, body: str) -> None:
        self.name = name
        #: The line from `define` to the opening brace.
        self.signature = signature
        self.body = body

    @property
    def parameters(self) -> list[str]:
        """Each with its type, attributes and name."""
        return split_arguments(self.signature.partition(f"@{self.name}(")[2])

    @property
    def readable_name(self) -> str:
        return plain_name(self.name.strip('"'))


class IrModule:
    def __init__(self, ir: bytes, settings: PassSettings) -> None:
        self.settings = settings
        self.functions: list[IrFunction] = []
        #: What the passes have reported, in the form of clang's own messages.
        self.log = ""
        self.failed = False
        # The passes of an earlier stage may have named values too.
        self._serial = itertools.count(max(map(int, re.findall(rb"%fatbin\.(\d+)", ir)), default=-1) + 1)
        self._added: dict[str, None] = {}
        self._added_nodes = 0
        #: The text before each function, and after the last.
        self._between: list[str] = []
        text = ir.decode("latin-1")
        position = 0
        while definition := _DEFINITION.search(text, position):
            end = text.index(_FUNCTION_END, definition.end())
            self._between.append(text[position : definition.start()])
            self.functions.append(IrFunction(definition["name"], definition[0], text[definition.end() : end]))
            position = end
        self._between.append(text[position:])
        #: All that lies outside the functions: types, variables, declarations and metadata.
        self.globals = "".join(self._between)

    def __bytes__(self) -> bytes:
        pieces = []
        for before, function in zip(self._between, self.functions, strict=False):
            pieces += [before, function.signature, function.body]
        pieces += [self._between[-1], *(f"{line}\n" for line in self._added)]
        return "".join(pieces).encode("latin-1")

    def substitute(
        self, pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str], *, signatures: bool = False
    ) -> None:
        """As `pattern.sub`, inside the functions and outside them. With `signatures`, in their first lines too."""
        self._between = [pattern.sub(replace, text) for text in self._between]
        self.globals = "".join(self._between)
        for function in self.functions:
            function.body = pattern.sub(replace, function.body)
            if signatures:
                function.signature = pattern.sub(replace, function.signature)
                function.name = pattern.sub(replace, f"@{function.name}")[1:]

    def remove_functions(self, names: Collection[str]) -> None:
        for index in reversed(range(len(self.functions))):
            if self.functions[index].name in names:
                del self.functions[index]
                self._between[index] += self._between.pop(index + 1).removeprefix(_FUNCTION_END)
        self.globals = "".join(self._between)

    def add(self, text: str) -> None:
        """Add definitions at the end. Later passes do not see them."""
        self._added[text] = None

    def take_lines(self, start: str) -> list[str]:
        """Remove the lines outside the functions that start like this, and return them."""
        pattern = re.compile(f"^({re.escape(start)}.*)\n", re.MULTILINE)
        lines = pattern.findall(self.globals)
        self._between = [pattern.sub("", text) for text in self._between]
        self.globals = "".join(self._between)
        return lines

    def put_lines(self, lines: Iterable[str]) -> None:
        """Add variables or declarations, before the first function."""
        self._between[0] += "".join(f"{line}\n" for line in lines)
        self.globals = "".join(self._between)

    @cached_property
    def named_types(self) -> dict[str, str]:
        """The body of each struct, by its name with the `%`."""
        return dict(_NAMED_TYPE.findall(self.globals))

    def types_that_hold(self, pattern: str) -> set[str]:
        """The structs whose name or body `pattern` matches, and those that have one as a member, at any depth."""
        matching = [name for name, body in self.named_types.items() if re.search(pattern, f"{name} {body}")]
        members = {name: VALUE.findall(body) for name, body in self.named_types.items()}
        return reachable(matching, reversed_edges(members))

    def functions_with(self, text: str) -> Iterator[IrFunction]:
        return (function for function in self.functions if text in function.body)

    def kernels(self) -> list[IrFunction]:
        """clang 19 marks them in metadata, and later ones by their calling convention."""
        annotated = set(_KERNEL_NODE.findall(self.globals))
        return [item for item in self.functions if " ptx_kernel " in item.signature or item.name in annotated]

    def kernel_types(self) -> dict[str, str]:
        """The mangled C++ type of each kernel, unless it mentions a type that is local to the source."""
        types = dict(_TYPE_NODE.findall(self.globals))
        found = {}
        for kernel in self.kernels():
            node = re.search(r" !type !(\d+)", kernel.signature)
            if node and node[1] in types:
                found[kernel.name] = types[node[1]]
        return found

    def new_value(self) -> str:
        """A name for a value or a block. It is no number, since numbers have to ascend."""
        return f"%fatbin.{next(self._serial)}"

    def declare(self, result: str, name: str, parameters: str) -> None:
        if f" @{name}(" not in self.globals and all(function.name != name for function in self.functions):
            self._added[f"declare {result} @{name}({parameters})"] = None

    def add_nvvm_annotation(self, fields: str) -> None:
        """LLVM adds a second `!nvvm.annotations` to the first."""
        highest = max(map(int, re.findall(r"^!(\d+) = ", self.globals, re.MULTILINE)), default=0)
        self._added_nodes += 1
        number = highest + self._added_nodes
        self._added[f"!nvvm.annotations = !{{!{number}}}\n!{number} = !{{{fields}}}"] = None

    def warn(self, message: str) -> None:
        self.log += f"warning: {message}\n"

    def fail(self, message: str) -> None:
        self.log += f"error: {message}\n"
        self.failed = True


def value_of(operand: str) -> str:
    """An argument or operand without its type and attributes: `%5`, `7`, or a constant expression."""
    expression = _CONSTANT_EXPRESSION.search(operand)
    return expression[0] if expression else _LAST_WORD.findall(operand)[-1]


def split_arguments(text: str) -> list[str]:
    """The items of a list of parameters or arguments. `text` starts just after the opening bracket."""
    items = []
    depth = 0
    start = 0
    for mark in _STRING_OR_MARK.finditer(text):
        if mark[0] in "([{<":
            depth += 1
        elif mark[0] in ")]}>":
            depth -= 1
        if depth < 0 or (depth == 0 and mark[0] == ","):
            items.append(text[start : mark.start()].strip())
            start = mark.end()
        if depth < 0:
            break
    return [item for item in items if item]
