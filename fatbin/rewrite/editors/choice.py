"""Which editor takes a file. To rewrite a new kind, subclass `Editor` in a module beside this, and list it here."""

from __future__ import annotations

from fatbin.rewrite.editors.ar_editor import ArEditor
from fatbin.rewrite.editors.editor import Editor, InputFile, RewriteContext
from fatbin.rewrite.editors.elf_editor import ElfEditor
from fatbin.rewrite.editors.flat_editor import FlatEditor, OtherHostEditor
from fatbin.rewrite.editors.pe_editor import PeEditor
from fatbin.rewrite.editors.zip_editor import ZipEditor
from fatbin.rewrite.patchwork import UnsafeError

#: The first that matches is taken.
EDITORS: tuple[type[Editor], ...] = (ZipEditor, ArEditor, ElfEditor, PeEditor, OtherHostEditor, FlatEditor)


def editor_for(source: InputFile, context: RewriteContext) -> Editor:
    for editor in EDITORS:
        if editor.matches(source.data.view):
            return editor(source, context)
    raise UnsafeError("fatbin reads this kind of archive, but does not write it; unpack it first")
