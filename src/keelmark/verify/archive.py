"""Reads a bundle's zip file, which comes from someone else: every size is bounded before it is read."""

from __future__ import annotations

import os
import queue
import struct
import threading
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import BinaryIO

from keelmark.proof.errors import TamperedError, UnreadableError

MAX_MEMBERS = 50_000
MAX_SMALL_MEMBER_BYTES = 32 << 20
MAX_SMALL_MEMBERS_BYTES = 128 << 20  # All but the records, together.
CHUNK_BYTES = 1 << 20
CHECKSUM_PREFIX = b"keelmark sha256 "
CHECKSUM_BYTES = len(CHECKSUM_PREFIX) + 64

_ZIP_END = struct.Struct("<4s4H2LH")
_ZIP64_END = struct.Struct("<4sQ2H2L4Q")
_ZIP64_LOCATOR_BYTES = 20
_ZIP_LOCAL = struct.Struct("<4s5H3L2H")
_HAS_DESCRIPTOR = 0x08


def checksum_comment(file: BinaryIO) -> bytes:
    """The zip comment of a sealed bundle: the SHA-256 of all that comes before the comment."""
    digest, left = sha256(), file.seek(0, os.SEEK_END) - CHECKSUM_BYTES
    file.seek(0)
    while left > 0 and (chunk := file.read(min(left, CHUNK_BYTES))):
        digest.update(chunk)
        left -= len(chunk)
    return CHECKSUM_PREFIX + digest.hexdigest().encode()


@contextmanager
def _zip_errors(what: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, struct.error) as error:
        raise TamperedError(f"{what} is damaged: {error or 'it ends too soon'}") from None


class Archive:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self._check_directory_size()
        with _zip_errors("the zip directory"):
            self._zip = zipfile.ZipFile(file)
        self.names = [member.orig_filename for member in self._zip.infolist()]
        self._allowance = MAX_SMALL_MEMBERS_BYTES
        for member in self._zip.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 0x61:
                raise UnreadableError("a member is encrypted, or compressed by a method other than deflate")

    def _at(self, offset: int, length: int) -> bytes:
        self._file.seek(max(offset, 0))
        return self._file.read(length)

    def _check_directory_size(self) -> None:
        """zipfile loads the whole directory, whatever size it claims."""
        tail = self._at(self._size - (1 << 17), 1 << 17)
        at = tail.rfind(b"PK\5\6")
        if at < 0 or len(tail) - at < _ZIP_END.size:
            raise UnreadableError("it is not a zip file, or it was cut short; get the bundle again")
        *_, directory_bytes, _, comment_bytes = _ZIP_END.unpack_from(tail, at)
        self._bytes_after_comment = len(tail) - at - _ZIP_END.size - comment_bytes
        zip64_at = at - _ZIP64_LOCATOR_BYTES - _ZIP64_END.size
        if zip64_at >= 0 and tail.startswith(b"PK\6\6", zip64_at):
            directory_bytes = _ZIP64_END.unpack_from(tail, zip64_at)[-2]
        if directory_bytes > MAX_MEMBERS * 100:
            raise UnreadableError(f"it has more than the limit of about {MAX_MEMBERS:,} members")

    def read(self, name: str) -> bytes:
        size = self._zip.getinfo(name).file_size
        self._allowance -= size
        if size > MAX_SMALL_MEMBER_BYTES or self._allowance < 0:
            raise UnreadableError(f"{name} is larger than a bundle's limits allow")
        return b"".join(self._chunks(name))

    def _chunks(self, name: str) -> Iterator[bytes]:
        with _zip_errors(name), self._zip.open(name) as member:
            while chunk := member.read(CHUNK_BYTES):
                yield chunk

    def stream(self, name: str, digest: str) -> Generator[bytes, None, None]:
        """Yield a large member, inflated and hashed one step ahead on another core."""
        ahead: queue.Queue[bytes | BaseException] = queue.Queue(maxsize=4)
        abandoned = threading.Event()

        def inflate() -> None:
            try:
                found = sha256()
                for chunk in self._chunks(name):
                    found.update(chunk)
                    ahead.put(chunk)
                    if abandoned.is_set():
                        return
                if found.hexdigest() != digest:
                    raise TamperedError(f"{name} is not the one in the signed manifest")
                ahead.put(b"")
            except BaseException as error:
                ahead.put(error)

        worker = threading.Thread(target=inflate, daemon=True)
        worker.start()
        try:
            while item := ahead.get():
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            abandoned.set()
            with suppress(queue.Empty):
                while True:
                    ahead.get_nowait()
            worker.join()

    def check_packing(self) -> bool:
        """Check that no other zip tool could find other content here. True if the file is as it was sealed.

        A mail gateway or an archive may pack the same members again, which drops the checksum.
        """
        position = 0
        with _zip_errors("a zip header"):
            for member in self._zip.infolist():
                header = _ZIP_LOCAL.unpack(self._at(member.header_offset, _ZIP_LOCAL.size))
                _, _, flags, method, _, _, _, packed_bytes, _, name_bytes, extra_bytes = header
                sizes = (0,) if flags & _HAS_DESCRIPTOR else ()
                if (
                    member.header_offset != position
                    or method != member.compress_type
                    or packed_bytes not in (member.compress_size, 0xFFFFFFFF, *sizes)
                ):
                    raise TamperedError("the zip's headers disagree, or it holds bytes that belong to no member")
                position += _ZIP_LOCAL.size + name_bytes + extra_bytes + member.compress_size
                if flags & _HAS_DESCRIPTOR:
                    position += 16 if self._at(position + 16, 2) == b"PK" else 24
        if position != self._zip.start_dir or self._bytes_after_comment:
            raise TamperedError("the zip holds bytes that belong to no member")
        if self._zip.comment and self._zip.comment != checksum_comment(self._file):
            raise TamperedError("the zip file does not match its own checksum")
        return bool(self._zip.comment)
