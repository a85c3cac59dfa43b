"""Plain helpers for files, which any package may use."""

from __future__ import annotations

import os
from pathlib import Path

from keelmark.proof.errors import UnreadableError

MAX_SETTINGS_BYTES = 16 << 20


def read_small(path: Path, limit: int = MAX_SETTINGS_BYTES) -> bytes:
    """Read a file of settings or rules, which a slip of the hand can make a disk image or a device."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size <= limit and len(data := file.read(limit + 1)) <= limit:
            return data
    raise UnreadableError(f"{path} is over {limit >> 20} MiB, too large for settings; check that it is the right file")


def file_stamp(path: str | os.PathLike[str]) -> str:
    """Text that differs whenever the file does. It has the change time, which a program cannot set back."""
    try:
        status = os.stat(path)
    except OSError:
        return "none;"
    return f"{status.st_size} {status.st_ctime_ns};"
