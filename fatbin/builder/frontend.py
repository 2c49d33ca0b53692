"""One CUDA source to unoptimised LLVM IR, as text.

A target takes the IR of an older one where `sharing` allows. Otherwise it makes one `attempt` after another.
"""

from __future__ import annotations

from dataclasses import replace

from fatbin.builder.attempt import Attempt
from fatbin.builder.clang_log import missing_headers
from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import Compiler, StageOutput
from fatbin.builder.headers import extra_folders, extras_for, extras_included_by
from fatbin.builder.precompiled import Precompiler
from fatbin.builder.prelude import TEXTURES_NEEDED, PreludePart, definitions, parts_to_omit
from fatbin.builder.sharing import is_target_independent, is_worth_comparing, sharing_candidates
from fatbin.builder.sources import Source
from fatbin.builder.user_text import UserIdentifiers, user_files, user_identifiers
from fatbin.support.once import Once
from fatbin.toolchain.resolver import Toolchain


class Frontend:
    def __init__(self, compiler: Compiler, toolchain: Toolchain) -> None:
        self._compiler = compiler
        self._toolchain = toolchain
        self._precompiler = Precompiler(compiler)
        self._modules: Once[StageOutput] = Once()
        self._preprocessed: Once[StageOutput] = Once()
        self._names: Once[UserIdentifiers | None] = Once()
        self._worth_comparing: Once[bool] = Once()

    def compile(self, command: ClangCommand, source: Source, link_id: str | None = None) -> StageOutput:
        """`link_id` is the source's name among those to be linked, or None if it stands alone."""
        identifiers = self._identifiers_of(command, source)
        attempt = Attempt(command, source, link_id, parts_to_omit(source.content, identifiers))
        key = self._key(attempt)

        def make() -> StageOutput:
            first = self._with_extras(attempt, extras_included_by(source.content))
            if identifiers and (equivalent := self.oldest_equivalent(command, source)):
                reused = self._reuse_by_identifiers(first._replace(command=equivalent), identifiers)
            else:
                reused = self._reuse_by_preprocessing(first)
            return reused or self._compile_with_retries(first, identifiers)

        return self._modules.get(key, lambda: self._compiler.cached(key, make))

    def preprocess(self, command: ClangCommand, source: Source) -> StageOutput:
        """The text that `compile` would see, with the whole prelude."""
        extras = extras_included_by(source.content)
        attempt = Attempt(command, source, command.options.link_id, omitted_parts=frozenset())
        while True:
            output = self._with_extras(attempt, extras).preprocess(self._compiler)
            lacking = extras_for(missing_headers(output.log)) - extras
            if not lacking:
                return output
            extras |= lacking

    def may_reuse_ir(self, command: ClangCommand, source: Source) -> bool:
        """Whether `compile` may take its result from another target, which should therefore be started first."""
        identifiers = self._identifiers_of(command, source)
        return bool(sharing_candidates(command, parts_to_omit(source.content, identifiers)))

    def oldest_equivalent(self, command: ClangCommand, source: Source) -> ClangCommand | None:
        """The command for the oldest other target that gets the same IR, judging by the source's identifiers."""
        identifiers = self._identifiers_of(command, source)
        if not identifiers or not is_target_independent(identifiers.names):
            return None
        return next(iter(sharing_candidates(command, parts_to_omit(source.content, identifiers))), None)

    def _key(self, attempt: Attempt) -> str:
        command, source = attempt.command, attempt.source
        flags = command.cuda(), command.late_macros, command.options.pre_included_headers
        names = source.path, command.source_name_flags(source)
        omitted_parts = sorted(part.value for part in attempt.omitted_parts)
        return self._compiler.key("frontend", command, flags, omitted_parts, attempt.link_id, names, source.content)

    def _identifiers_of(self, command: ClangCommand, source: Source) -> UserIdentifiers | None:
        """None if they are unknown, or not to be relied on: the rules are tested only with the fetched tools."""
        options = command.options
        has_fetched_tools = command.clang.origin == "fetched" and command.toolkit.origin == "fetched"
        if not has_fetched_tools or options.has_user_clang_flags or options.pre_includes:
            return None
        return self._names.get(
            source, lambda: user_identifiers(source, command.user_folders, definitions(options.macros))
        )

    def _with_extras(self, attempt: Attempt, extras: frozenset[str]) -> Attempt:
        command = attempt.command
        own_folders = [
            *command.options.include_folders,
            *command.options.system_folders,
            *command.options.library_include_folders,
        ]
        return attempt._replace(extra_folders=extra_folders(extras, command.toolkit, own_folders, self._toolchain))

    def _reuse_by_identifiers(self, older: Attempt, identifiers: UserIdentifiers) -> StageOutput | None:
        """The IR of an equivalent target, unless clang read a header that `identifiers` does not account for."""
        output = self.compile(older.command, older.source, older.link_id)
        return output if output.code and identifiers.covers(output.inputs, older.command.user_folders) else None

    def _reuse_by_preprocessing(self, attempt: Attempt) -> StageOutput | None:
        """The IR of an older target for which the source preprocesses to the same text, if there is one."""
        # The source may need the intrinsics, so every threshold counts.
        candidates = sharing_candidates(attempt.command, omitted_parts=frozenset())
        if not candidates or not self._should_compare(attempt):
            return None
        ours = self._preprocess(attempt)
        if not ours.code or ours.log:
            return None
        for older in candidates:
            theirs = self._preprocess(attempt._replace(command=older))
            if theirs.code == ours.code and not theirs.log:
                output = self.compile(older, attempt.source, attempt.link_id)
                read_the_same_files = ours.inputs.digests.items() <= output.inputs.digests.items()
                if output.code and read_the_same_files:
                    return output._replace(cacheable=output.cacheable and ours.cacheable)
        return None

    def _should_compare(self, attempt: Attempt) -> bool:
        source = attempt.source
        if attempt.leading_includes and self._precompiler.request(attempt.prefix, source.path):
            return False  # To compile what is left of the source is quicker than to preprocess the whole.
        files = user_files(source, attempt.command.user_folders)
        return self._worth_comparing.get(source, lambda: is_worth_comparing(files))

    def _preprocess(self, attempt: Attempt) -> StageOutput:
        return self._preprocessed.get(self._key(attempt), lambda: attempt.preprocess(self._compiler))

    def _compile_with_retries(self, attempt: Attempt, identifiers: UserIdentifiers | None) -> StageOutput:
        """Try again for as long as the error is one that we can cure: with more headers, newer PTX, or a patch."""
        extras = extras_included_by(attempt.source.content)
        newest = replace(attempt.command, newest_isa=True)
        before_patches = None
        warnings = ""
        while True:
            output = attempt.compile(self._compiler, self._precompiler)
            if needed := _parts_needed(attempt, identifiers, output):
                attempt = attempt._replace(omitted_parts=attempt.omitted_parts - needed)
                continue
            if output.code:
                return output.after(warnings)
            from fatbin.builder.source_patches import patches_for, quotes_a_patch

            if lacking := extras_for(missing_headers(output.log)) - extras:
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


def _parts_needed(attempt: Attempt, identifiers: UserIdentifiers | None, output: StageOutput) -> frozenset[PreludePart]:
    """Those that were left out, and that `output` gives a reason to put back."""
    needed = set()
    if TEXTURES_NEEDED in output.code:
        needed.add(PreludePart.TEXTURES)
    # The other parts were omitted on the evidence of the identifiers. An error or an unforeseen header refutes it.
    identifiers_were_complete = identifiers and identifiers.covers(output.inputs, attempt.command.user_folders)
    if not output.code or not identifiers_were_complete:
        needed |= set(PreludePart) - {PreludePart.TEXTURES}
    return attempt.omitted_parts & needed
