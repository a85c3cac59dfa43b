"""Measures input against its limit in constant memory, before any of it is held."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import BinaryIO

from keelmark.proof.errors import UnreadableError

MAX_DOCUMENT_BYTES = 1 << 30  # One document is parsed whole. A file of many has no limit.
UNMEASURED_BYTES = 16 << 20  # So much may be held before the input is measured.
READ_BYTES = 1 << 20

_AT_MARGIN = re.compile(rb"(?s).*\n(?=[^\s}\]])")  # Up to the last line that can start a document.


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(READ_BYTES), b"")


def measured(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Passes the chunks on, and raises at the first in which a document grows past the limit."""
    lines, start, size, last = 0, 1, 0, b""
    for chunk in chunks:
        size += len(chunk)
        if last == b"\n" or b"\n" in chunk:
            if before := _AT_MARGIN.match(text := last + chunk):
                start, size = lines + text.count(b"\n", len(last), before.end()) + 1, len(text) - before.end()
            lines += chunk.count(b"\n")
        if size > MAX_DOCUMENT_BYTES:
            raise UnreadableError(f"line {start} starts a document of over 1 GiB; split the file")
        last = chunk[-1:]
        yield chunk


def check_documents(stream: BinaryIO) -> None:
    for _ in measured(chunks_of(stream)):
        pass


def is_longer(stream: BinaryIO, limit: int) -> bool:
    return any(size > limit for size in accumulate(map(len, chunks_of(stream))))
