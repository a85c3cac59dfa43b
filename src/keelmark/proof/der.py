"""Reads DER, the encoding of certificates and timestamps. Nothing is parsed until it is asked for."""

from __future__ import annotations

import base64
import re
from datetime import datetime, timezone
from typing import NamedTuple

from keelmark.proof.errors import TamperedError

DER_BOOLEAN, DER_INTEGER, DER_BITS, DER_OCTETS, DER_OID = 1, 2, 3, 4, 6
DER_UTC_TIME, DER_TIME, DER_SEQUENCE, DER_SET = 0x17, 0x18, 0x30, 0x31
DER_FIELD = 0xA0  # Plus n: the constructed field [n].
DER_ANY = -1
MAX_DER_BYTES = 256 << 10


class Der(NamedTuple):
    """One value. `whole` is its encoding, with the tag and length."""

    tag: int
    content: bytes
    whole: bytes

    @classmethod
    def parse(cls, data: bytes) -> Der:
        if len(data) > MAX_DER_BYTES:
            raise TamperedError(f"a DER value is larger than {MAX_DER_BYTES:,} bytes")
        value = _der_at(data, 0)
        if len(value.whole) != len(data):
            raise TamperedError("bytes follow the end of a DER value")
        return value

    def of(self, tag: int) -> bytes:
        if self.tag != tag:
            raise TamperedError(f"a DER value has the tag {self.tag:#04x} where {tag:#04x} belongs")
        return self.content

    def items(self, tag: int = DER_SEQUENCE) -> list[Der]:
        """A set's order is not checked: several real authorities do not sort theirs."""
        content, items, at = self.of(tag), [], 0
        while at < len(content):
            items.append(_der_at(content, at))
            at += len(items[-1].whole)
        return items

    def fields(self, *tags: int, optional: tuple[int, ...] = ()) -> list[Der]:
        """A sequence's fields, which must have these tags. One that is optional and absent is `DER_ABSENT`."""
        items, found = self.items()[::-1], []
        for tag in tags:
            if items and tag in (items[-1].tag, DER_ANY):
                found.append(items.pop())
            elif tag in optional:
                found.append(DER_ABSENT)
            else:
                raise TamperedError("a DER sequence lacks a field that it must have")
        if items:
            raise TamperedError("a DER sequence has a field that does not belong in it")
        return found

    def inner(self) -> Der:
        """The value that an explicit tag or an octet string wraps."""
        return Der.parse(self.content)

    def integer(self) -> int:
        content = self.of(DER_INTEGER)
        number = int.from_bytes(content, "big", signed=True)
        if len(content) != (number if number >= 0 else ~number).bit_length() // 8 + 1:
            raise TamperedError("a DER integer is not in its shortest form")
        return number

    def flag(self) -> bool:
        """A boolean that is false where absent."""
        if self.whole not in (b"", b"\1\1\0", b"\1\1\xff"):
            raise TamperedError("a DER boolean is malformed")
        return self.content == b"\xff"

    def oid(self) -> str:
        content = self.of(DER_OID)
        if len(content) > 64 or not re.fullmatch(rb"(?:(?:[\x81-\xff][\x80-\xff]*)?[\x00-\x7f])+", content):
            raise TamperedError("an object identifier is malformed")
        arcs, arc = [], 0
        for byte in content:
            arc = arc << 7 | byte & 0x7F
            if byte < 0x80:
                arcs.append(arc)
                arc = 0
        first = min(arcs[0] // 40, 2)
        return ".".join(map(str, [first, arcs[0] - 40 * first, *arcs[1:]]))

    def bit_bytes(self) -> bytes:
        """A bit string of whole bytes: a key or a signature."""
        if self.of(DER_BITS)[:1] != b"\0":
            raise TamperedError("a bit string does not hold whole bytes")
        return self.content[1:]

    def bit(self, number: int) -> bool:
        return any(byte & 0x80 >> number % 8 for byte in self.of(DER_BITS)[1 + number // 8 :][:1])

    def seconds(self) -> float:
        """Either kind of time, as POSIX seconds."""
        if self.tag == DER_UTC_TIME:
            text = (b"19" if self.content >= b"50" else b"20") + self.content
        else:
            text = self.of(DER_TIME)
        parts = re.fullmatch(rb"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\.\d{1,12})?Z", text)
        try:
            year, month, day, hour, minute, second = map(int, parts.groups()[:6] if parts else ())
            moment = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
        except ValueError:
            raise TamperedError("a DER time is malformed") from None
        return moment.timestamp() + float((parts and parts[7]) or 0)


DER_ABSENT = Der(0, b"", b"")


def _der_at(data: bytes, at: int) -> Der:
    if len(data) < at + 2:
        raise TamperedError("a DER value is cut short")
    tag, length, start = data[at], data[at + 1], at + 2
    if tag == 0 or tag & 0x1F == 0x1F:
        raise TamperedError("a DER value has a tag that no certificate or timestamp uses")
    if length & 0x80:
        spelled = data[start : start + (length & 0x7F)]
        length, start = int.from_bytes(spelled, "big"), start + (length & 0x7F)
        if length < 0x80 or not spelled[0]:
            raise TamperedError("a DER length is not in its shortest form")
    if start + length > len(data):
        raise TamperedError("a DER value is cut short")
    return Der(tag, data[start : start + length], data[at : start + length])


def pem_blocks(data: bytes, label: str) -> list[bytes]:
    """The DER inside each block of that label. Text between blocks is passed over, as is usual."""
    blocks = re.findall(f"-----BEGIN {label}-----([^-]*)-----END {label}-----".encode(), data)
    try:
        return [base64.b64decode(b"".join(block.split()), validate=True) for block in blocks]
    except ValueError:
        raise TamperedError(f"a {label.lower()} is not base64") from None
