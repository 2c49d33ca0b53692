"""The metadata of a wheel or an installed distribution whose files have changed: its RECORD, and our `fatbin.json`."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer
from fatbin.rewrite.job import RewriteJob

#: It lies beside RECORD, and lists each rewrite, oldest first.
HISTORY = "fatbin.json"
_HISTORY_VERSION = 1


class RecordRow(NamedTuple):
    """What a RECORD says of a file."""

    digest: str
    size: int

    @classmethod
    def of(cls, content: Buffer) -> RecordRow:
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        return cls(f"sha256={digest}", len(content))


def read_record(record: bytes) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(record.decode(), newline="")))
    except (UnicodeDecodeError, csv.Error) as error:
        raise FormatError(f"its RECORD is damaged ({error})") from None


def updated_record(record: bytes, changed: Mapping[str, RecordRow], history: str) -> bytes:
    """`changed` has the new rows, by their names in the RECORD. That of `history` is added if it is not there."""
    rows = read_record(record)
    if history in changed and not any(row[:1] == [history] for row in rows):
        rows.append([history])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n" if b"\r\n" in record else "\n")
    for row in rows:
        writer.writerow([row[0], *changed[row[0]]] if row and row[0] in changed else row)
    return text.getvalue().encode()


def updated_history(history: bytes | None, job: RewriteJob, files: Iterable[str]) -> bytes:
    """`history` is what an earlier rewrite left, if there was one."""
    try:
        earlier = [*json.loads(history)["rewrites"]] if history else []
    except (ValueError, KeyError, TypeError, RecursionError):
        raise FormatError(f"its {HISTORY} is damaged") from None
    gpus = [gpu.json_keys() for gpu in job.gpus]
    this = {"command": job.command, "options": job.options, "gpus": gpus, "files": sorted(files)}
    return json.dumps({"version": _HISTORY_VERSION, "rewrites": [*earlier, this]}, indent=2).encode() + b"\n"
