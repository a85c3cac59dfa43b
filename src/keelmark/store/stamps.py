"""Text that differs whenever a file or a ledger does, for whatever is derived from one and kept."""

from __future__ import annotations

import os

from keelmark.store.layout import ID_FILE, LIVE_FILE, SEGMENT_SUFFIX, is_spooled


def file_stamp(path: str | os.PathLike[str]) -> str:
    """It has the change time, which a program cannot set back as it can the modification time."""
    try:
        status = os.stat(path)
    except OSError:
        return "none;"
    return f"{status.st_size} {status.st_ctime_ns};"


def folder_stamp(folder: str | os.PathLike[str]) -> str:
    """Of a session's records. It is never empty."""
    stamp = ";"
    for name in sorted(os.listdir(folder)):
        if name.endswith((LIVE_FILE, SEGMENT_SUFFIX)) or name == ID_FILE:
            stamp += file_stamp(f"{folder}/{name}")
        elif is_spooled(name):
            stamp += name
    return stamp
