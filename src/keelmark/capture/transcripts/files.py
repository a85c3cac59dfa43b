"""Small reads of an agent's files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

from keelmark.proof.line import MAX_PAYLOAD_BYTES
from keelmark.proof.record import parse_padded_json

OPENING_LINES = 1000
READ_BYTES = 1 << 20


def opening_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The JSON objects among a file's first lines."""
    with open(path, "rb") as file:
        for _ in range(OPENING_LINES):
            row = parse_padded_json(file.readline(MAX_PAYLOAD_BYTES))
            if isinstance(row, dict):
                yield row


def regular_files_under(folder: Path) -> dict[str, Path]:
    """Links are not followed: the agent can write here, and must not steer what gets copied."""
    if folder.is_symlink():
        return {}
    paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return {str(path.relative_to(folder)): path for path in sorted(paths) if path.is_file() and not path.is_symlink()}


def fingerprint_of(status: os.stat_result) -> list[int]:
    """Changes whenever the file does. Unlike the modification time, the change time cannot be set back."""
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def hash_range(file: BinaryIO, start: int, end: int) -> str:
    digest = sha256()
    for at in range(start, end, READ_BYTES):
        digest.update(os.pread(file.fileno(), min(READ_BYTES, end - at), at))
    return digest.hexdigest()
