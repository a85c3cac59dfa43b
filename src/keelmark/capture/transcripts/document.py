"""Cuts a session that is one JSON document, as older Gemini CLIs wrote, into its messages."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keelmark.proof.errors import UnreadableError
from keelmark.proof.line import MAX_PAYLOAD_BYTES, scan_json
from keelmark.proof.record import parse_padded_json

_HEAD_BYTES = 1 << 16
_FIELD = rb'\s*"\w+"\s*:\s*(?:"(?:[^"\\]|\\.)*"|[\w.-]+|\[[^\]]*\])\s*,'
_HEAD = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{(?:%b)*?\s*"messages"\s*:\s*\[' % _FIELD)
_BETWEEN = re.compile(r"[\s,]*")


def is_document(path: Path) -> bool:
    with open(path, "rb") as file:
        return bool(_HEAD.match(file.read(_HEAD_BYTES)))


def document_header(path: Path) -> dict[str, Any]:
    """The fields beside the messages. Empty if the file is not such a document."""
    with open(path, "rb") as file:
        head = _HEAD.match(opening := file.read(_HEAD_BYTES))
        header = parse_padded_json(head[0] + b"]}") if head else {}
        if head and not (isinstance(header, dict) and "sessionId" in header):  # Its keys have been sorted.
            header = parse_padded_json(opening + file.read(MAX_PAYLOAD_BYTES))
    return header if isinstance(header, dict) else {}


def check_document_size(path: Path, size: int) -> None:
    if size > MAX_PAYLOAD_BYTES:
        raise UnreadableError(f"{path} was not read: it is one JSON document of over {MAX_PAYLOAD_BYTES >> 20} MiB")


def document_pieces(path: Path, data: bytes) -> Iterator[tuple[str, int, bytes]]:
    """Each piece's record kind, offset and bytes: what opens the document, each message, and what closes it."""
    head = _HEAD.match(data)
    if not head:
        raise UnreadableError(f"{path} was not read: it changed just now; try again")
    yield "file", 0, head[0]
    text, at = data.decode("latin-1"), head.end()  # One character a byte, so that offsets agree.
    while True:
        start = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if text[start : start + 1] == "]":
            yield "file", at, data[at:]
            return
        try:
            at = scan_json(text, start)[1]
        except (StopIteration, ValueError, RecursionError):
            # The damage ends where the next message begins: at a brace that is indented as this one is.
            indent = text[text.rfind("\n", 0, start) : start]
            at = text.find(indent + "{", start) if indent.isspace() else -1
            if at < 0:
                yield "line", start, data[start:]
                return
        yield "line", start, data[start:at]
