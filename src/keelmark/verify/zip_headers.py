"""Reads the headers of a zip file, and refuses any that two zip tools could understand differently.

`zipfile` passes over such differences, in ways that change from one version of Python to the next.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keelmark.proof.errors import TamperedError, UnreadableError

MAX_MEMBERS = 50_000
MAX_DIRECTORY_BYTES = 8 << 20
ZIP_STORED, ZIP_DEFLATED = 0, 8

# Each has its signature, and skips the fields that say nothing of where content is.
_ZIP_END = struct.Struct("<4s4x2H2LH")
_ZIP64_END = struct.Struct("<4s20x4Q")
_ZIP64_LOCATOR = struct.Struct("<4s4xQ4x")
_ZIP_CENTRAL = struct.Struct("<4s4x2H4x3L3H8xL")
_ZIP_LOCAL = struct.Struct("<4s2x2H8x2L2H")
_ZIP_ENCRYPTED, _ZIP_SIZES_FOLLOW = 0x61, 0x08
_ZIP64_EXTRA, _ZIP_NAME_EXTRA = 0x0001, 0x7075
_IN_ZIP64 = 0xFFFFFFFF
_ZIP_DESCRIPTORS = struct.Struct("<4sL2Q"), struct.Struct("<4s3L")
_STRAY_BYTES = "the zip holds bytes that belong to no member"


class ZipMember(NamedTuple):
    name: str
    method: int
    crc: int
    size: int
    packed_size: int
    header_at: int


class ZipDirectory:
    """`read(offset, length)` gives bytes of the file, which has `size` of them."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read = read
        tail_at = max(size - (1 << 17), 0)
        tail = read(tail_at, size - tail_at)
        at = tail.rfind(b"PK\5\6")
        if at < 0 or len(tail) - at < _ZIP_END.size:
            raise UnreadableError("it is not a zip file, or it was cut short; get the bundle again")
        _, *numbers, comment_length = _ZIP_END.unpack_from(tail, at)
        self.comment = tail[at + _ZIP_END.size :]
        self._ends_agree = len(self.comment) == comment_length
        locator_at = at - _ZIP64_LOCATOR.size
        zip64_at = locator_at - _ZIP64_END.size
        if zip64_at >= 0 and tail.startswith(b"PK\6\6", zip64_at):
            short, at = numbers, zip64_at
            _, *numbers = _ZIP64_END.unpack_from(tail, at)
            self._ends_agree &= _ZIP64_LOCATOR.unpack_from(tail, locator_at) == (b"PK\6\7", tail_at + at)
            for stated, whole, full in zip(short, numbers, (0xFFFF, 0xFFFF, _IN_ZIP64, _IN_ZIP64)):
                self._ends_agree &= stated in (whole, full)
        elif locator_at >= 0 and tail.startswith(b"PK\6\7", locator_at):
            self._ends_agree = False  # Other tools would follow it to another directory.
        count_on_disk, count, length, start = numbers
        self._ends_agree &= count_on_disk == count
        if length > MAX_DIRECTORY_BYTES:
            raise UnreadableError(f"its directory is too large for the limit of {MAX_MEMBERS:,} members")
        if start + length != tail_at + at:
            raise TamperedError("the zip directory is not where the file says; bytes were added or taken out")
        self._start = start
        self.members = list(_zip_members(read(start, length)))
        if len(self.members) != count:
            raise TamperedError("the zip directory does not have as many members as the file says")
        if count > MAX_MEMBERS:
            raise UnreadableError(f"it has more than the limit of {MAX_MEMBERS:,} members")

    def locate(self, member: ZipMember) -> tuple[int, bool]:
        """Where its packed bytes start, and whether its sizes follow them."""
        header = self._read(member.header_at, _ZIP_LOCAL.size) if member.header_at < self._start else b""
        if len(header) < _ZIP_LOCAL.size or not header.startswith(b"PK\3\4"):
            raise TamperedError(f"{member.name} is not where the zip directory says")
        _, flags, method, packed_size, size, name_length, extra_length = _ZIP_LOCAL.unpack(header)
        rest = self._read(member.header_at + len(header), name_length + extra_length)
        sizes = _apply_extras(rest[name_length:], rest[:name_length], [size, packed_size])
        sizes_follow = bool(flags & _ZIP_SIZES_FOLLOW)
        listed_sizes = member.size, member.packed_size
        if (
            (_zip_name(rest[:name_length]), method) != (member.name, member.method)
            or flags & _ZIP_ENCRYPTED
            or any(own != listed and (own or not sizes_follow) for own, listed in zip(sizes, listed_sizes))
        ):
            raise TamperedError(f"the zip's two headers of {member.name} disagree")
        start = member.header_at + len(header) + len(rest)
        if start + member.packed_size > self._start:
            raise TamperedError(f"{member.name} is not where the zip directory says")
        return start, sizes_follow

    def check_layout(self) -> None:
        """The members lie end to end, from the start of the file to the directory."""
        position = 0
        for member in self.members:
            if member.header_at != position:
                raise TamperedError(_STRAY_BYTES)
            start, sizes_follow = self.locate(member)
            position = start + member.packed_size
            if sizes_follow:
                position += self._descriptor_length(member, position)
        if position != self._start:
            raise TamperedError(_STRAY_BYTES)
        if not self._ends_agree:
            raise TamperedError("the zip's end records disagree, or bytes follow them that belong to no member")

    def _descriptor_length(self, member: ZipMember, at: int) -> int:
        """Its sizes have 64 bits each, or 32. The directory follows, so there are always bytes enough to read."""
        listed = b"PK\7\x08", member.crc, member.packed_size, member.size
        for form in _ZIP_DESCRIPTORS:
            if form.unpack(self._read(at, form.size)) == listed:
                return form.size
        raise TamperedError(f"the data descriptor of {member.name} disagrees with the zip directory")


def _zip_members(directory: bytes) -> Iterator[ZipMember]:
    at = 0
    while at < len(directory):
        if not directory.startswith(b"PK\1\2", at) or len(directory) - at < _ZIP_CENTRAL.size:
            raise TamperedError("the zip directory is damaged")
        _, flags, method, crc, packed_size, size, *lengths, header_at = _ZIP_CENTRAL.unpack_from(directory, at)
        if method not in (ZIP_STORED, ZIP_DEFLATED) or flags & _ZIP_ENCRYPTED:
            raise UnreadableError("a member is encrypted, or compressed by a method other than deflate")
        name_at = at + _ZIP_CENTRAL.size
        extra_at, at = name_at + lengths[0], name_at + sum(lengths)
        name, extra = directory[name_at:extra_at], directory[extra_at : extra_at + lengths[1]]
        yield ZipMember(_zip_name(name), method, crc, *_apply_extras(extra, name, [size, packed_size, header_at]))
    if at != len(directory):
        raise TamperedError("the zip directory is damaged")


def _zip_name(name: bytes) -> str:
    """Every name that a bundle may have is ASCII."""
    return name.decode(errors="replace")


def _apply_extras(extra: bytes, name: bytes, numbers: list[int]) -> list[int]:
    """Gives `numbers` their 64-bit values, where the header had no room for them."""
    at = 0
    while at + 4 <= len(extra):
        kind, length = struct.unpack_from("<2H", extra, at)
        content, at = extra[at + 4 : at + 4 + length], at + 4 + length
        if kind == _ZIP_NAME_EXTRA and content[5:] != name:
            raise TamperedError(f"the member {_zip_name(name)[:100]} has a second name")
        if kind == _ZIP64_EXTRA:
            wide = iter(struct.unpack_from(f"<{len(content) // 8}Q", content))
            numbers = [next(wide, number) if number == _IN_ZIP64 else number for number in numbers]
    return numbers
