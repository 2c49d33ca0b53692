"""The interposer's notes of what each cubin was made from.

A note is a file in the folder that FATBIN_VGPU_NOTES names. It holds the cubin and then each input, all after their
64-bit lengths. Notes are moved from there into the cache, where they are trimmed like anything else, and where they
serve a later run that finds the cubin in a cache of its own.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from fatbin.support.cache import Cache, make_key

_LENGTH_SIZE = 8


def inputs_of(cubin: bytes, folder: Path) -> list[bytes]:
    """Return the PTX, cubins and fatbins that `cubin` was made from, or none if no compiler was seen to make it."""
    store = Cache("vgpu")
    key = _key(cubin)
    note = move_to_cache(folder, store).get(key) or store.get(key)
    return _parts(note)[1:] if note else []


def move_to_cache(folder: Path, store: Cache) -> dict[str, bytes]:
    """Return the new notes by their keys. One that the cache cannot take stays in the folder."""
    notes = {}
    for path in folder.glob("*.note"):
        with suppress(OSError):  # Another process has moved it.
            note = path.read_bytes()
            parts = _parts(note)
            can_remove = True
            if _is_useful(parts):
                key = _key(parts[0])
                notes[key] = note
                can_remove = store.put(key, note)
            if can_remove:
                path.unlink()
    return notes


def _is_useful(parts: list[bytes]) -> bool:
    """A cubin that is its own input would make `find_ptx` recurse for ever."""
    return len(parts) > 1 and parts[0] not in parts[1:]


def _key(cubin: bytes) -> str:
    """A client gives the driver no length, so padding at a cubin's end may be lost."""
    return make_key("made from", cubin.rstrip(b"\0"))


def _parts(note: bytes) -> list[bytes]:
    parts = []
    position = 0
    while position < len(note):
        start = position + _LENGTH_SIZE
        position = start + int.from_bytes(note[position:start], "little")
        parts.append(note[start:position])
    return parts
