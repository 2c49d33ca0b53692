"""The policy of `check` and `diff`: the table `[tool.fatbin]` of a TOML file. docs/releases.md lists its keys."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from fatbin.audit.allowance import Allowance
from fatbin.audit.verdict import Rules
from fatbin.errors import InputError
from fatbin.support.files import read_file
from fatbin.support.text import decode_text
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import parse_gpus
from fatbin.targets.ranking import LOADERS, Loader

PROJECT_FILE = "pyproject.toml"

_KEYS = ("gpus", "fleet", "driver", "jit", "strict", "loader", "exclude", "max-size", "allow")
_ALLOWANCE_KEYS = ("path", "gpus", "kernels", "reason")
_LARGEST_FILE = 1 << 20
_SIZE = re.compile(r"(?P<number>[0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:(?P<prefix>[KMGT])(?P<binary>I)?)?B?")


@dataclass(frozen=True)
class Policy:
    gpus: tuple[str, ...] = ()
    fleet: tuple[str, ...] = ()
    driver: str | None = None
    rules: Rules = field(default_factory=Rules)
    exclude: tuple[str, ...] = ()
    max_size: int | None = None
    #: The file that it came from, if any.
    path: str = ""

    def with_flags(
        self,
        *,
        jit: bool | None = None,
        strict: bool | None = None,
        loader: Loader | None = None,
        allow: tuple[str, ...] = (),
        exclude: tuple[str, ...] = (),
        max_size: str | int | None = None,
    ) -> Policy:
        """Each that is given replaces the key of its name. The globs of `allow` hold beside the allowances."""
        if loader not in (None, *LOADERS):
            raise InputError(f"unknown loader {loader!r}; choose driver or dispatch")
        rules = self.rules._replace(
            jit=self.rules.jit if jit is None else jit,
            strict=self.rules.strict if strict is None else strict,
            loader=loader or self.rules.loader,
            allow=allow,
        )
        limit = self.max_size if max_size is None else _parse_limit("--max-size", max_size)
        return replace(self, rules=rules, exclude=exclude or self.exclude, max_size=limit)


def find_policy(config: str | None) -> Policy:
    """Read the policy of the file `config`, which has to have one; or else the current folder's, if it has any."""
    if config is not None:
        return read_policy(config)
    if os.path.isfile(PROJECT_FILE) and _mentions_fatbin(PROJECT_FILE):
        return _read(PROJECT_FILE) or Policy()
    return Policy()


def _mentions_fatbin(path: str) -> bool:
    """A project file that does not, such as a template, need not be valid TOML. UTF-16 has NULs between its letters."""
    return b"fatbin" in read_file(path).replace(b"\0", b"")


def read_policy(path: str) -> Policy:
    if policy := _read(path):
        return policy
    raise InputError(f"{path} has no policy; put its keys under the line [tool.fatbin]")


def _read(path: str) -> Policy | None:
    if os.path.isfile(path) and os.path.getsize(path) > _LARGEST_FILE:
        raise InputError(f"{path} is too large for a policy; the limit is {_LARGEST_FILE:,} bytes")
    data = read_file(path)
    try:
        return parse_policy(decode_text(data), path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_policy(text: str, path: str) -> Policy | None:
    """Return None if the document has no policy. A fleet file is found from the folder of `path`."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        tools = tomllib.loads(text).get("tool")
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}") from None
    if not isinstance(tools, dict) or "fatbin" not in tools:
        return None
    table = _Table(tools["fatbin"], "[tool.fatbin]", _KEYS)
    gpus = table.gpu_names()
    driver = table.value("driver", str | int, 'a driver, such as "535"', None)
    if driver is not None:
        Driver.parse(str(driver))
    loader = table.value("loader", str, '"driver" or "dispatch"', "driver")
    if loader not in LOADERS:
        raise InputError(f'loader is {loader!r}; it has to be "driver" or "dispatch"')
    allow = table.value("allow", list, "tables that each start with [[tool.fatbin.allow]]", [])
    rules = Rules(
        loader,
        strict=table.value("strict", bool, "true or false", False),
        jit=table.value("jit", bool, "true or false", True),
        allowances=tuple(_allowance(item, number, path) for number, item in enumerate(allow, 1)),
    )
    limit = table.value("max-size", str | int, 'a size, such as "500MB"', None)
    return Policy(
        gpus,
        fleet=tuple(os.path.join(os.path.dirname(path), name) for name in table.strings("fleet")),
        driver=None if driver is None else str(driver),
        rules=rules,
        exclude=table.strings("exclude", may_be_empty=True),
        max_size=None if limit is None else _parse_limit("max-size", limit),
        path=path,
    )


def _allowance(item: object, number: int, file: str) -> Allowance:
    table = _Table(item, f"allowance {number}", _ALLOWANCE_KEYS)
    path = table.value("path", str, 'one glob, such as "*_hopper.so"', "")
    gpus = table.gpu_names()
    kernels = table.strings("kernels")
    if not path and not kernels:
        raise InputError(f'allowance {number} would excuse everything; give it a path or kernels, if only "*"')
    return Allowance(
        name=f"allowance {number} of {file} ({path or ', '.join(kernels)})",
        path=path or "*",
        gpus=tuple(parse_gpus(gpus)) if gpus else (),
        kernels=kernels or ("*",),
        reason=table.value("reason", str, "text in quotes", ""),
    )


def _parse_limit(name: str, size: str | int) -> int:
    """MB is a million bytes, as in all that we print, and MiB is 2**20."""
    match = _SIZE.fullmatch(str(size).strip().upper())
    if not match:
        raise InputError(f"{name} is {size!r}; give a size such as 500MB or 1.5GiB")
    power = " KMGT".index(match["prefix"] or " ")
    return round(float(match["number"]) * int((1024 if match["binary"] else 1000) ** power))


class _Table:
    """A TOML table that has no unknown key, and whose values are checked as they are taken."""

    def __init__(self, table: object, name: str, keys: Collection[str]) -> None:
        if not isinstance(table, dict):
            raise InputError(f"{name} is not a table with the keys {', '.join(keys)}")
        self._table = table
        self._name = name
        for key in table:
            if key not in keys:
                raise InputError(f"{name} has the unknown key {key!r}; {_hint(key, keys)}")

    def value(self, key: str, kind: Any, expected: str, default: object) -> Any:
        if key not in self._table:
            return default
        if not isinstance(self._table[key], kind):
            raise InputError(f"{key} in {self._name} is {self._table[key]!r}; it has to be {expected}")
        return self._table[key]

    def strings(self, key: str, *, may_be_empty: bool = False) -> tuple[str, ...]:
        """One string stands for a list of one."""
        value = self._table.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise InputError(f"{key} in {self._name} is {value!r}; it has to be a list of names, each in quotes")
        if key in self._table and not items and not may_be_empty:
            raise InputError(f"{key} in {self._name} is empty; fill it in, or leave it out")
        return tuple(items)

    def gpu_names(self) -> tuple[str, ...]:
        """They are parsed here too, so that an error names this file."""
        names = self.strings("gpus")
        if names:
            parse_gpus(names)
        return names


def _hint(key: str, keys: Collection[str]) -> str:
    from difflib import get_close_matches

    belongs_to_the_policy_itself = key in _KEYS
    if belongs_to_the_policy_itself:
        return "move it above the first [[tool.fatbin.allow]]"
    if close := get_close_matches(key.lower(), keys, n=1):
        return f"did you mean {close[0]!r}?"
    return f"the keys are {', '.join(keys)}"
