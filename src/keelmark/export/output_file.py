"""Writes a file that leaves the store."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from keelmark.store.layout import sync_folder


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole and durable, or not at all. Only its owner can read it."""
    if is_stream(path):  # It is written to, never replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    target = path.resolve()
    draft = target.with_name(f".keelmark-{os.urandom(8).hex()}.tmp")
    try:
        number = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with open(number, "w+b") as file:
            yield file
            file.flush()
            os.fsync(number)
        os.replace(draft, target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync_folder(str(target.parent))
