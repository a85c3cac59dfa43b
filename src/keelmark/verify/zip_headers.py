"""Reads the headers of a zip file, and refuses any that two zip tools could understand differently.

`zipfile` passes over such differences, in ways that change from one version of Python to the next.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keelmark.proof.errors import TamperedError, UnreadableError

MAX_MEMBERS = 50_000
MAX_DIRECTORY_BYTES = 8 << 20
ZIP_STORED, ZIP_DEFLATED = 0, 8

# Each has its signature, and skips the fields that say nothing of where content is.
_ZIP_END = struct.Struct("<4sH2x2H2LH")
_ZIP64_END = struct.Struct("<4s20x4Q")
_ZIP64_LOCATOR = struct.Struct("<4s4xQ4x")
_ZIP_CENTRAL = struct.Struct("<4s4x2H4x3L3H4x2L")
_ZIP_LOCAL = struct.Struct("<4s2x2H8x2L2H")
_ZIP_ENCRYPTED, _ZIP_SIZES_FOLLOW = 0x61, 0x08
_ZIP64_EXTRA, _ZIP_NAME_EXTRA = 0x0001, 0x7075
_IN_ZIP64 = 0xFFFFFFFF
_ZIP_DESCRIPTORS = struct.Struct("<4sL2Q"), struct.Struct("<4s3L")
_ZIP_BARE_DESCRIPTORS = struct.Struct("<L2Q"), struct.Struct("<3L")  # Older tools leave the signature out.
_ZIP_UNSPLIT = b"PK\7\x08", b"PK00"  # How a zip starts that was to be split, and fitted in one part.
_ZIP_LINK = 0o12  # The type of file, in the top bits of a member's attributes.
_ZIP_LOCAL_START = re.compile(rb"PK\x03\x04.{5}\0", re.DOTALL)
_ZIP_DOT_FOLDER = re.compile(r"(?<![^/])\./")
_ZIP_FOREIGN_FOLDERS = re.compile(rb"\A.*[\x80-\xff][^/]*", re.DOTALL)
_CUT_SHORT = "it is not a zip file, or it was cut short; get the bundle again"
_UNZIP_FIRST = "unzip it with a tool that can, and verify the folder"
_STRAY_BYTES = "the zip holds bytes that belong to no member"


class ZipMember(NamedTuple):
    name: str
    method: int
    crc: int
    size: int
    packed_size: int
    header_at: int
    has_extras: bool


class ZipDirectory:
    """`read(offset, length)` gives bytes of the file, which has `size` of them."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read = read
        tail_at = max(size - (1 << 17), 0)
        tail = read(tail_at, size - tail_at)
        at = tail.rfind(b"PK\5\6")
        if at < 0 or len(tail) - at < _ZIP_END.size:
            raise UnreadableError(_CUT_SHORT)
        _, disk, *numbers, comment_length = _ZIP_END.unpack_from(tail, at)
        after = tail[at + _ZIP_END.size :]
        self.comment, padding = after[:comment_length], after[comment_length:]
        if len(self.comment) < comment_length:
            raise UnreadableError(_CUT_SHORT)
        if disk not in (0, 0xFFFF):
            raise UnreadableError(f"it is one part of a split zip; {_UNZIP_FIRST}")
        # bsdtar fills its last block with zeros when it writes to a pipe.
        self._ends_agree = not padding or not (self.comment or size % 512 or any(padding))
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
        if start == _IN_ZIP64:  # Info-ZIP writes this, and no Zip64 record, when it streams with -fz.
            start = max(tail_at + at - length, 0)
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
        position = 4 if self._read(0, 4) in _ZIP_UNSPLIT else 0
        for member in sorted(self.members, key=lambda member: member.header_at):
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

    def check_unread(self, member: ZipMember) -> None:
        """A tool that reads a zip as a stream could find a further member inside a folder's entry, or inside litter."""
        if member.size and member.name[-1:] in ("/", ""):
            raise TamperedError(f"the folder {member.name[:100]} has content")
        start, sizes_follow = self.locate(member)
        end = start + member.packed_size
        for at in range(start, end, 1 << 20) if sizes_follow or member.method != ZIP_STORED else ():
            if _ZIP_LOCAL_START.search(self._read(at, min(end - at, 1 << 20) + 9)):
                raise TamperedError(f"{member.name[:100]} hides another member")

    def _descriptor_length(self, member: ZipMember, at: int) -> int:
        """Its sizes have 64 bits each, or 32. The directory follows, so there are always bytes enough to read."""
        listed = b"PK\7\x08", member.crc, member.packed_size, member.size
        for form in _ZIP_DESCRIPTORS:
            if form.unpack(self._read(at, form.size)) == listed:
                return form.size
        for form in _ZIP_BARE_DESCRIPTORS if member.method == ZIP_DEFLATED else ():
            if form.unpack(self._read(at, form.size)) == listed[1:]:
                return form.size
        raise TamperedError(f"the data descriptor of {member.name} disagrees with the zip directory")


def _zip_members(directory: bytes) -> Iterator[ZipMember]:
    at = 0
    while at < len(directory):
        if not directory.startswith(b"PK\1\2", at) or len(directory) - at < _ZIP_CENTRAL.size:
            raise TamperedError("the zip directory is damaged")
        _, flags, method, crc, packed_size, size, *lengths, mode, header_at = _ZIP_CENTRAL.unpack_from(directory, at)
        if flags & _ZIP_ENCRYPTED:
            raise UnreadableError(f"it is encrypted; {_UNZIP_FIRST}")
        if method not in (ZIP_STORED, ZIP_DEFLATED):
            raise UnreadableError(f"it is compressed by a method other than deflate; {_UNZIP_FIRST}")
        name_at = at + _ZIP_CENTRAL.size
        extra_at, at = name_at + lengths[0], name_at + sum(lengths)
        name, extra = directory[name_at:extra_at], directory[extra_at : extra_at + lengths[1]]
        if mode >> 28 == _ZIP_LINK:
            raise TamperedError(f"{_zip_name(name)[:100]} is a link, not a plain file")
        size, packed_size, header_at = _apply_extras(extra, name, [size, packed_size, header_at])
        yield ZipMember(_zip_name(name), method, crc, size, packed_size, header_at, bool(extra))
    if at != len(directory):
        raise TamperedError("the zip directory is damaged")


def _zip_name(name: bytes) -> str:
    """As a plain path. PowerShell writes backslashes, and bsdtar starts with a dot."""
    return _ZIP_DOT_FOLDER.sub("", name.decode(errors="surrogateescape").replace("\\", "/"))


def _is_respelling(name: bytes, unicode_name: bytes) -> bool:
    """A member's own name is ASCII, so only the folders above the bundle can have two spellings."""
    own, other = (_ZIP_FOREIGN_FOLDERS.sub(b"\x80", each.replace(b"\\", b"/")) for each in (name, unicode_name))
    return own == other and (name == unicode_name or b".." not in unicode_name)


def _apply_extras(extra: bytes, name: bytes, numbers: list[int]) -> list[int]:
    """Gives `numbers` their 64-bit values, where the header had no room for them."""
    at = 0
    while at + 4 <= len(extra):
        kind, length = struct.unpack_from("<2H", extra, at)
        content, at = extra[at + 4 : at + 4 + length], at + 4 + length
        if kind == _ZIP_NAME_EXTRA and not _is_respelling(name, content[5:]):
            raise TamperedError(f"the member {_zip_name(name)[:100]} has a second name")
        if kind == _ZIP64_EXTRA:
            wide = iter(struct.unpack_from(f"<{len(content) // 8}Q", content))
            numbers = [next(wide, number) if number == _IN_ZIP64 else number for number in numbers]
    return numbers
