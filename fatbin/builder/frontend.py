"""One CUDA source to unoptimised LLVM IR: as text, or as bitcode if it is to be linked with others.

A target takes the IR of an older one where `sharing` allows. Otherwise it makes one `attempt` after another.
"""

from __future__ import annotations

import re
from dataclasses import replace

from fatbin.builder.attempt import Attempt
from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import Compiler, StageOutput
from fatbin.builder.headers import extra_folders, extras_for, extras_included_by
from fatbin.builder.own_text import OwnNames, own_files, own_names
from fatbin.builder.precompiled import Precompiler
from fatbin.builder.prelude import TEXTURES_NEEDED, PreludePart, definitions, parts_to_leave_out
from fatbin.builder.sharing import is_blind_to_target, is_worth_comparing, older_alike
from fatbin.builder.sources import Source
from fatbin.support.once import Once
from fatbin.toolchain.resolver import Toolchain

_NOT_FOUND = re.compile(r"fatal error: '([^']+)' file not found")


class Frontend:
    def __init__(self, compiler: Compiler, toolchain: Toolchain) -> None:
        self._compiler = compiler
        self._toolchain = toolchain
        self._precompiler = Precompiler(compiler)
        self._modules: Once[StageOutput] = Once()
        self._preprocessed: Once[StageOutput] = Once()
        self._names: Once[OwnNames | None] = Once()
        self._worth_comparing: Once[bool] = Once()

    def compile(self, command: ClangCommand, source: Source, link_index: int | None = None) -> StageOutput:
        """`link_index` is the source's place among those to be linked, or None if it stands alone."""
        known = self._known_names(command, source)
        attempt = Attempt(command, source, link_index, parts_to_leave_out(source.content, known))
        key = self._key(attempt)

        def make() -> StageOutput:
            first = self._with_extras(attempt, extras_included_by(source.content))
            return self._from_older_target(first, known) or self._compile_with_retries(first, known)

        return self._modules.get(key, lambda: self._compiler.cached(key, make))

    def waits_for_another(self, command: ClangCommand, source: Source) -> bool:
        """Whether `compile` may take its result from another target, which should therefore be started first."""
        known = self._known_names(command, source)
        return bool(older_alike(command, parts_to_leave_out(source.content, known)))

    def oldest_twin(self, command: ClangCommand, source: Source) -> ClangCommand | None:
        """The command for the oldest target that the source's own names prove it cannot tell from `command`'s."""
        known = self._known_names(command, source)
        if not known or not is_blind_to_target(known.names):
            return None
        return next(iter(older_alike(command, parts_to_leave_out(source.content, known))), None)

    def _key(self, attempt: Attempt) -> str:
        command, source = attempt.command, attempt.source
        flags = command.cuda(), command.late_macros, command.options.pre_included_headers
        left_out = sorted(part.value for part in attempt.left_out)
        return self._compiler.key("frontend", command, flags, left_out, attempt.link_index, source.path, source.content)

    def _known_names(self, command: ClangCommand, source: Source) -> OwnNames | None:
        """What follows from the names has been tested with the fetched tools' headers, and is trusted for no others."""
        options = command.options
        has_fetched_tools = command.clang.origin == "fetched" and command.toolkit.origin == "fetched"
        if not has_fetched_tools or options.has_own_clang_flags or options.pre_includes:
            return None
        return self._names.get(source, lambda: own_names(source, command.user_folders, definitions(options.macros)))

    def _with_extras(self, attempt: Attempt, extras: frozenset[str]) -> Attempt:
        command = attempt.command
        own_folders = [*command.options.include_folders, *command.options.system_folders]
        return attempt._replace(extra_folders=extra_folders(extras, command.toolkit, own_folders, self._toolchain))

    def _from_older_target(self, attempt: Attempt, known: OwnNames | None) -> StageOutput | None:
        """The IR of an older target for which the source preprocesses to the same text, if there is one."""
        if known and (twin := self.oldest_twin(attempt.command, attempt.source)):
            output = self.compile(twin, attempt.source, attempt.link_index)
            return output if output.code and known.covers(output.inputs, twin.user_folders) else None
        alike = older_alike(attempt.command, left_out=frozenset())
        if not alike or not self._should_compare(attempt):
            return None
        ours = self._preprocess(attempt)
        if not ours.code or ours.log:
            return None
        for older in alike:
            theirs = self._preprocess(attempt._replace(command=older))
            if theirs.code == ours.code and not theirs.log:
                output = self.compile(older, attempt.source, attempt.link_index)
                read_the_same_files = ours.inputs.digests.items() <= output.inputs.digests.items()
                if output.code and read_the_same_files:
                    return output._replace(cacheable=output.cacheable and ours.cacheable)
        return None

    def _should_compare(self, attempt: Attempt) -> bool:
        source = attempt.source
        if attempt.leading_includes and self._precompiler.pays(attempt.prefix, source.path):
            return False  # To compile what is left of the source is quicker than to preprocess the whole.
        files = own_files(source, attempt.command.user_folders)
        return self._worth_comparing.get(source, lambda: is_worth_comparing(files))

    def _preprocess(self, attempt: Attempt) -> StageOutput:
        return self._preprocessed.get(self._key(attempt), lambda: attempt.preprocess(self._compiler))

    def _compile_with_retries(self, attempt: Attempt, known: OwnNames | None) -> StageOutput:
        """Try again for as long as the error is one that we can cure: with more headers, newer PTX, or a patch."""
        extras = extras_included_by(attempt.source.content)
        newest = replace(attempt.command, newest_isa=True)
        before_patches = None
        warnings = ""
        while True:
            output = attempt.compile(self._compiler, self._precompiler)
            if needed := _parts_needed(attempt, known, output):
                attempt = attempt._replace(left_out=attempt.left_out - needed)
                continue
            if output.code:
                return output.after(warnings)
            from fatbin.builder.source_patches import patches_for, quotes_a_patch

            if lacking := extras_for(_NOT_FOUND.findall(output.log)) - extras:
                extras |= lacking
                attempt = self._with_extras(attempt, extras)
            elif output.needs_newer_ptx and newest.isa > attempt.command.isa:
                attempt = attempt._replace(command=newest)
            elif patches := patches_for(output.log, attempt.patched):
                before_patches = before_patches or output
                attempt = attempt._replace(patched={**attempt.patched, **patches.files})
                warnings += patches.warnings
            elif before_patches and quotes_a_patch(output.log):  # That error would mean nothing to the user.
                return before_patches
            else:
                return output


def _parts_needed(attempt: Attempt, known: OwnNames | None, output: StageOutput) -> frozenset[PreludePart]:
    """Those that were left out, and that `output` gives a reason to put back."""
    textures = frozenset([PreludePart.TEXTURES])
    needed = textures if TEXTURES_NEEDED in output.code else frozenset()
    names_were_enough = output.code and known and known.covers(output.inputs, attempt.command.user_folders)
    if not names_were_enough:
        needed |= attempt.left_out - textures
    return needed & attempt.left_out
