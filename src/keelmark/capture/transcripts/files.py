"""Measures the files that are copied: whether they changed, their hashes, their lines and their times."""

from __future__ import annotations

import os
import re
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from keelmark.agents.files import READ_BYTES

TAIL_BYTES = 64 << 10

_STATED_TIME = re.compile(rb'"timestamp": ?"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,6})\d*)?Z"')


def fingerprint_of(path: str | Path) -> list[int]:
    """Changes whenever the file does, as the change time cannot be set back. Empty if there is no such file."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def hash_range(file: BinaryIO, start: int, end: int) -> str:
    digest = sha256()
    for at in range(start, end, READ_BYTES):
        digest.update(os.pread(file.fileno(), min(READ_BYTES, end - at), at))
    return digest.hexdigest()


def line_at(file: BinaryIO, offset: int) -> int:
    """The number of the line that holds this byte, from 1."""
    starts = range(0, offset, READ_BYTES)
    return 1 + sum(os.pread(file.fileno(), min(READ_BYTES, offset - at), at).count(b"\n") for at in starts)


def latest_time_in(file: BinaryIO, end: int) -> str:
    """Of the rows near its end, if they state one. A file's own time changes when it is copied or restored."""
    start = file.seek(max(0, end - TAIL_BYTES))
    times = _STATED_TIME.findall(file.read(end - start))
    return max((f"{second.decode()}.{fraction.decode():0<6}Z" for second, fraction in times), default="")
