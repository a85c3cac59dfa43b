"""Text that differs whenever a file or a ledger does, for whatever is derived from one and kept."""

from __future__ import annotations

import os

from keelmark.files import file_stamp
from keelmark.store.layout import ID_FILE, LIVE_FILE, SEGMENT_SUFFIX, is_spooled


def folder_stamp(folder: str | os.PathLike[str]) -> str:
    """Text that differs whenever a session's records do. It is never empty."""
    stamp = ";"
    for name in sorted(os.listdir(folder)):
        if name.endswith((LIVE_FILE, SEGMENT_SUFFIX)) or name == ID_FILE:
            stamp += file_stamp(f"{folder}/{name}")
        elif is_spooled(name):
            stamp += name
    return stamp
