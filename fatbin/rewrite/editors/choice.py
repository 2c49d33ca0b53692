"""Which editor takes a file. To rewrite a new kind, subclass `Editor` in a module beside this, and list it here."""

from __future__ import annotations

from fatbin.formats.packages.registry import format_of
from fatbin.rewrite.editors.ar_editor import ArEditor
from fatbin.rewrite.editors.editor import Editor, InputFile, RewriteContext
from fatbin.rewrite.editors.elf_editor import ElfEditor
from fatbin.rewrite.editors.flat_editor import FlatEditor, OtherHostEditor
from fatbin.rewrite.editors.pe_editor import PeEditor
from fatbin.rewrite.editors.zip_editor import ZipEditor
from fatbin.rewrite.patchwork import UnsafeError

#: In each list, the first that matches is taken. A tar file starts with a member's name, which can look like anything.
ARCHIVE_EDITORS: tuple[type[Editor], ...] = (ZipEditor, ArEditor)
FILE_EDITORS: tuple[type[Editor], ...] = (ElfEditor, PeEditor, OtherHostEditor, FlatEditor)


def editor_for(source: InputFile, context: RewriteContext) -> Editor:
    for editor in ARCHIVE_EDITORS if format_of(source.data.view) else FILE_EDITORS:
        if editor.matches(source.data.view):
            return editor(source, context)
    raise UnsafeError("fatbin reads this kind of archive, but does not write it; unpack it first")
