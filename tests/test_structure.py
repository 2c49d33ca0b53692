"""The shape of the source. import-linter holds its layers, and ruff keeps objects out of each other's privates."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.support.making import ROOT

pytestmark = pytest.mark.pure

FILES = [path for package in ("fatbin", "dispatch") for path in (ROOT / package).rglob("*.py")]
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in FILES}


def nodes(module, kind):
    return [node for node in ast.walk(ast.parse(MODULES[module].read_text())) if isinstance(node, kind)]


def imported_by(module):
    """Wherever the import stands: in a function, or under TYPE_CHECKING."""
    found = {alias.name for node in nodes(module, ast.Import) for alias in node.names}
    for node in nodes(module, ast.ImportFrom):
        for alias in node.names:
            submodule = f"{node.module}.{alias.name}"
            found.add(submodule if submodule in MODULES else node.module)
    return found & MODULES.keys()


def repeated(pairs):
    places = defaultdict(list)
    for name, place in pairs:
        places[name].append(place)
    return {name: sorted(found) for name, found in places.items() if len(found) > 1}


def test_there_is_no_import_cycle():
    order = TopologicalSorter({module: imported_by(module) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)


def test_no_module_imports_anothers_private_name():
    names = [
        (module, alias.name) for module in MODULES for node in nodes(module, ast.ImportFrom) for alias in node.names
    ]
    assert [(module, name) for module, name in names if re.match("_[^_]", name)] == []


def test_no_two_classes_share_a_name():
    classes = ((node.name.lstrip("_"), module) for module in MODULES for node in nodes(module, ast.ClassDef))
    assert repeated(classes) == {}


def test_no_two_modules_share_a_name_unless_they_are_one_feature():
    """A command is named after the module that does its work. The other pairs are two sides of one subject."""
    names = ((module.rpartition(".")[2], module) for module in MODULES if not module.startswith("fatbin.cli."))
    assert repeated(names) == {
        "driver": ["dispatch.driver", "fatbin.vgpu.driver"],
        "errors": ["dispatch.errors", "fatbin.errors"],
        "ptx": ["fatbin.formats.device.ptx", "fatbin.vgpu.ptx"],
    }


def test_the_manual_names_only_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text() + (ROOT / "docs/extending.md").read_text()
    named = set(re.findall(r"`([\w/]+(?:/|\.(?:py|csv|c|h)))`", page))
    there = [
        f"/{path}{'/' if path.is_dir() else ''}"
        for top in ("fatbin", "dispatch", "tests", "fixtures", "tools")
        for path in (ROOT / top, *(ROOT / top).rglob("*"))
    ]
    assert len(named) > 50
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in there)] == []
