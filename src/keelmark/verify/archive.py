"""Reads a bundle's zip file, which comes from someone else: every size is bounded before it is read."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from hashlib import sha256
from typing import BinaryIO

from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.verify.packing import CHUNK_BYTES, Packing
from keelmark.verify.zip_headers import ZIP_STORED, ZipDirectory

INFLATED_BYTES = 2 << 20
CHECKSUM_PREFIX = b"keelmark sha256 "
CHECKSUM_BYTES = len(CHECKSUM_PREFIX) + 64


def checksum_comment(file: BinaryIO) -> bytes:
    """The zip comment of a sealed bundle: the SHA-256 of all that comes before the comment."""
    digest, left = sha256(), file.seek(0, os.SEEK_END) - CHECKSUM_BYTES
    file.seek(0)
    while left > 0 and (chunk := file.read(min(left, CHUNK_BYTES))):
        digest.update(chunk)
        left -= len(chunk)
    return CHECKSUM_PREFIX + digest.hexdigest().encode()


class ZippedBundle(Packing):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._directory = ZipDirectory(self._at, file.seek(0, os.SEEK_END))
        self._members = {member.name: member for member in self._directory.members}
        super().__init__([member.name for member in self._directory.members])

    def _at(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(length)

    def _size(self, name: str) -> int:
        return self._members[self._paths[name]].size

    def _chunks(self, name: str) -> Iterator[bytes]:
        """All that the member's bytes hold, and not only as much as its header states."""
        member, size, crc = self._members[self._paths[name]], 0, 0
        start = self._directory.locate(member)[0]
        end = start + member.packed_size
        packed = (self._at(at, min(CHUNK_BYTES, end - at)) for at in range(start, end, CHUNK_BYTES))
        try:
            for chunk in packed if member.method == ZIP_STORED else _inflate(packed):
                size, crc = size + len(chunk), zlib.crc32(chunk, crc)
                if size > member.size:
                    raise zlib.error("it is longer than its stated size")
                yield chunk
            if (size, crc) != (member.size, member.crc):
                raise zlib.error("it does not have its stated size and CRC")
        except zlib.error as error:
            raise TamperedError(f"{name} is damaged: {error}") from None

    def check_packing(self) -> bool:
        directory = self._directory
        directory.check_layout()
        for path in sorted(self._unread):
            directory.check_unread(self._members[path])
        # Packing the members again drops the checksum, or leaves it behind in a zip that is plainly another.
        is_repacked = list(self._members) != self.names or all(member.has_extras for member in directory.members)
        if len(directory.comment) == CHECKSUM_BYTES and not is_repacked:
            expected = checksum_comment(self._file)
            if directory.comment == expected:
                return True
            if directory.comment.startswith(CHECKSUM_PREFIX) or directory.comment.endswith(expected[-64:]):
                raise UnreadableError(
                    "the zip file does not match its own checksum, though its members hold: it was damaged, or packed"
                    " again with its old comment. Unzip it and verify the folder, or get the bundle again"
                )
        return False


def _inflate(packed: Iterator[bytes]) -> Iterator[bytes]:
    """In pieces of bounded size, none of them empty."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof:
        data = inflater.unconsumed_tail or next(packed, b"")
        if chunk := inflater.decompress(data, INFLATED_BYTES):
            yield chunk
        elif not data and not inflater.eof:
            raise zlib.error("it ends too soon")
    if inflater.unused_data or next(packed, b""):
        raise zlib.error("bytes follow its end")
