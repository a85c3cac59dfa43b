"""Reads JSON documents from a file that has one on each line, or indented ones back to back, within a size limit."""

from __future__ import annotations

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, count
from typing import Any, BinaryIO, NamedTuple

from keelmark.capture.json_faults import misencoded_line
from keelmark.proof.errors import UnreadableError

MAX_DOCUMENT_BYTES = 1 << 30  # One document is parsed whole. A file of many has no limit.
UNMEASURED_BYTES = 16 << 20  # So much may be held before the input is measured.
READ_BYTES = 1 << 20

_AT_MARGIN = re.compile(rb"(?s).*\n(?=[^\s}\]])")  # Up to the last line that can start a document.


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(READ_BYTES), b"")


def measured(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Passes the chunks on in constant memory, and raises at the first in which a document grows past the limit."""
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


Parser = Callable[[bytes], Any]

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_SPACE = b" \t\r\n"
_OPENER_BYTES = 5  # The first line of an indented document: `{` or `[{`, perhaps after a BOM.


class JsonDocument(NamedTuple):
    line: int  # Where it starts, from 1.
    data: bytes  # As it is in the file.
    value: Any  # None if it is not JSON.
    unfinished: bool = False  # It is not JSON, and the file ends inside it.
    reserialised: bool = False  # It was taken out of an array, so `data` is ours.
    misencoded: int = 0  # The first of its lines that is not UTF-8.


def parse_exactly(data: bytes, constant: Callable[[str], Any] = float) -> Any:
    """Keeps integers of any size, and takes NaN and lone surrogates. None if it is not JSON."""
    try:
        return json.loads(data.decode("utf-8-sig", "replace"), parse_constant=constant)
    except (ValueError, RecursionError):
        return None


def parse_object(data: bytes) -> dict[str, Any]:
    """Empty if it is not a JSON object."""
    value = parse_exactly(data)
    return value if isinstance(value, dict) else {}


def parse_document(data: bytes) -> Any:
    """NaN and Infinity become text, as OTLP JSON has them."""
    return parse_exactly(data, str)


def serialise(value: Any) -> bytes:
    return _to_json(value).encode(errors="backslashreplace")  # Which is also how JSON spells a lone surrogate.


def read_documents(from_start: Callable[[], BinaryIO], parse: Parser = parse_document) -> Iterator[JsonDocument]:
    """An array of objects, as `jq --slurp` makes, gives each of them."""
    for document in _framed_documents(from_start, parse):
        if line := 0 if document.value is None else misencoded_line(document.data, document.line):
            document = document._replace(misencoded=line)
        listed = parse_exactly(document.data) if isinstance(document.value, list) else None
        if listed and all(isinstance(item, dict) for item in listed):
            for item in listed:
                yield JsonDocument(document.line, serialise(item), item, reserialised=True, misencoded=line)
        else:
            yield document


def _framed_documents(from_start: Callable[[], BinaryIO], parse: Parser) -> Iterator[JsonDocument]:
    """An indented document opens and closes at the left margin, so damage costs only the document that it is in."""
    held: list[bytes] = []
    start = held_bytes = 0
    stream, limit = from_start(), UNMEASURED_BYTES
    for number in count(1):
        if not (line := stream.readline(limit)):
            break
        if 0 < limit <= held_bytes + len(line):
            check_documents(from_start())
            line, limit = line if line.endswith(b"\n") else line + stream.readline(), -1
        if held and (line[0] in _SPACE or line[0] in b"}]"):
            held.append(line)
            held_bytes += len(line)
            if line[0] in _SPACE:
                continue
            line = b""
        if held:
            yield from _held_documents(start, held, parse, last=False)
            held, held_bytes = [], 0
        bare = line.removeprefix(BOM_UTF8).strip()
        if not bare:
            continue
        value = parse(line) if bare[-1] in b"}]" else None
        if value is None and bare[0] in b"{[":
            held, start, held_bytes = [line], number, len(line)
        else:
            yield JsonDocument(number, line, value)
    if held:
        yield from _held_documents(start, held, parse, last=True)


def _held_documents(start: int, lines: list[bytes], parse: Parser, *, last: bool) -> Iterator[JsonDocument]:
    data = b"".join(lines)
    value = parse(data)
    if value is not None or len(lines[0].strip()) <= _OPENER_BYTES:
        yield JsonDocument(start, data, value, value is None and last and (len(lines) > 1 or not data.endswith(b"\n")))
        return
    for number, line in enumerate(lines, start):  # A damaged line, and whatever happened to be indented after it.
        if line.strip():
            yield JsonDocument(number, line, parse(line), not line.endswith(b"\n"))
