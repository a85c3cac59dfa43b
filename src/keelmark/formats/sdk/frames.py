"""Reads the binary frames in which Amazon Bedrock streams a reply (`application/vnd.amazon.eventstream`).

A frame is its length, its headers' length, a CRC of those eight bytes, the headers, the payload and a CRC of it all.
The last CRC is not checked, because masking a secret in a frame overwrites it.
"""

from __future__ import annotations

import re
from binascii import a2b_base64, crc32
from typing import NamedTuple

_FRAME_PRELUDE_BYTES = 12
_FRAME_CRC_BYTES = 4
_FRAME_CHUNK = re.compile(rb'"bytes"\s*:\s*"([A-Za-z0-9+/]*)={0,2}(?:"|\Z)')
_FRAME_TEXT_HEADER = b"%c%b\x07"  # The name's length, the name, and the type "string".


class BedrockFrame(NamedTuple):
    """Offsets in the stream. In a frame that was cut short, none is past the stream's end."""

    start: int
    end: int
    payload_start: int
    payload_end: int


def event_frames(data: bytes) -> list[BedrockFrame]:
    """Empty unless `data` starts with a frame. The list ends early at bytes that are no frame."""
    frames: list[BedrockFrame] = []
    start, size = 0, len(data)
    while start + _FRAME_PRELUDE_BYTES <= size:
        length, headers, crc = (int.from_bytes(data[at : at + 4], "big") for at in range(start, start + 12, 4))
        payload, end = start + _FRAME_PRELUDE_BYTES + headers, start + length
        if crc != crc32(data[start : start + 8]) or payload > end - _FRAME_CRC_BYTES:
            return frames
        frames.append(BedrockFrame(start, min(end, size), min(payload, size), min(end - _FRAME_CRC_BYTES, size)))
        start = end
    if frames and start < size:
        frames.append(BedrockFrame(start, size, size, size))
    return frames


def frame_chunk(data: bytes, frame: BedrockFrame) -> tuple[int, bytes] | None:
    """Where the base64 of a payload `{"bytes": …}` starts, and what it holds, as far as it came."""
    found = _FRAME_CHUNK.search(data, frame.payload_start, frame.payload_end)
    if found is None:
        return None
    digits = found[1][:-1] if len(found[1]) % 4 == 1 else found[1]  # One digit is less than a byte.
    return found.start(1), a2b_base64(digits + b"==")


def frame_header(data: bytes, frame: BedrockFrame, name: bytes) -> str:
    """The value of a header that is text, or nothing."""
    headers = data[frame.start + _FRAME_PRELUDE_BYTES : frame.payload_start]
    rest = headers.partition(_FRAME_TEXT_HEADER % (len(name), name))[2]
    return rest[2 : 2 + int.from_bytes(rest[:2], "big")].decode(errors="replace")
