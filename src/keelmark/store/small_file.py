"""Reads a file of settings or rules, which a slip of the hand can make a disk image or a device."""

from __future__ import annotations

import os
from pathlib import Path

from keelmark.proof.errors import UnreadableError

MAX_SETTINGS_BYTES = 16 << 20


def read_small(path: Path, limit: int = MAX_SETTINGS_BYTES) -> bytes:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size <= limit and len(data := file.read(limit + 1)) <= limit:
            return data
    raise UnreadableError(f"{path} is over {limit >> 20} MiB, too large for settings; check that it is the right file")
