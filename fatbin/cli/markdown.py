"""Markdown in which names from files stay text."""

from __future__ import annotations

import re

from fatbin.cli import output

#: Whatever could start markup, a link or a mention. An underscore inside a word cannot.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&#!~@$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=\S)|(?<=www)\.")


def table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def escape(text: str) -> str:
    """With entities, and not backslashes: they also keep a name from becoming a link or a mention."""
    return _MARKDOWN_SYNTAX.sub(lambda match: f"&#{ord(match[0])};", output.one_line(text))
