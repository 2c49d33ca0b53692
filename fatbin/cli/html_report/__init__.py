"""`--html`: one page that needs no network, for `check`, `diff` and `inspect`.

`matrix.py` and `size_map.py` make its values, and `page.html` lays them out. Jinja2 escapes every one, and the script
sets only text, so a name from a stranger's file never becomes markup. The page's policy lets no other script run.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from fatbin.cli import output
from fatbin.errors import InputError
from fatbin.support.files import read_file, refuse_overwriting, write_file
from fatbin.support.text import first_few

if TYPE_CHECKING:
    from fatbin.audit.releases import Compared
    from fatbin.audit.report import Report
    from fatbin.cli.differences import DiffSection
    from fatbin.cli.html_report.matrix import MatrixRow

_MOST_ITEMS = 200
_GPUS_IN_A_TABLE = 9


def check_output(path: str | None, inputs: Iterable[str]) -> None:
    """Refuse at once what would be refused after all the work."""
    if path is None:
        return
    if not path or os.path.isdir(path):
        raise InputError(f"--html needs the name of a file, such as {os.path.join(path, 'report.html')}")
    refuse_overwriting(path, inputs)


def write_check(path: str, report: Report, *, is_test: bool) -> None:
    """A report on every generation is no test, and neither passes nor fails."""
    from fatbin.cli.findings import summary_sentences
    from fatbin.cli.html_report.matrix import check_rows

    title = first_few([report.inputs[0].name], len(report.inputs))
    notes = [f"Unread: {file}: {reason}" for file, reason in report.unread[:_MOST_ITEMS]]
    notes += [*summary_sentences(report, verbose=False), *report.unused_allowances()]
    _write(path, title, report.ok if is_test else None, report, check_rows(report), notes, ())


def write_inspection(path: str, paths: Sequence[str]) -> None:
    from fatbin.api import check_report
    from fatbin.audit.policy import Policy
    from fatbin.cli.display import Display
    from fatbin.targets.gpu import representatives

    with Display() as display:
        report = check_report(paths, (), representatives(), Policy(), display, with_breakdown=True)
    write_check(path, report, is_test=False)


def write_diff(path: str, compared: Compared) -> None:
    from fatbin.cli import differences
    from fatbin.cli.html_report.matrix import diff_rows

    sections = [
        section._replace(items=section.items[:_MOST_ITEMS], more=len(section.items[_MOST_ITEMS:]))
        for section in differences.sections(compared, brief=False)
    ]
    diff = compared.diff
    _write(path, differences.headline(diff), diff.ok, compared.report, diff_rows(compared), compared.warnings, sections)


def _write(
    path: str,
    title: str,
    ok: bool | None,
    report: Report,
    rows: Sequence[MatrixRow],
    notes: Sequence[str],
    sections: Sequence[DiffSection],
) -> None:
    import base64
    import hashlib

    import jinja2

    from fatbin.audit.sizes import by_target
    from fatbin.cli.html_report.size_map import size_maps
    from fatbin.cli.size_tables import consequence

    folder = os.path.dirname(__file__)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: output.one_line(value) if type(value) is str else value,
    )
    environment.filters.update(size=output.size, consequence=consequence)
    script = read_file(f"{folder}/page.js")
    page = environment.get_template("page.html").render(
        title=title,
        ok=ok,
        gpus=report.gpus,
        gpus_in_a_table=_GPUS_IN_A_TABLE,
        rows=rows[:_MOST_ITEMS],
        more_rows=len(rows[_MOST_ITEMS:]),
        notes=notes,
        sections=sections,
        maps=size_maps(report.inputs),
        targets=by_target(binary for source in report.inputs for binary in source.breakdown),
        script=script.decode(),
        script_hash=base64.b64encode(hashlib.sha256(script).digest()).decode(),
    )
    write_file(path, page.encode())
