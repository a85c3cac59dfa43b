"""Writes a bundle's zip file. The records are hashed and compressed on a second core."""

from __future__ import annotations

import os
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from keelmark.export.output_file import is_stream, write_whole
from keelmark.proof.errors import KeelmarkError
from keelmark.verify.archive import CHECKSUM_BYTES, checksum_comment

BLOCK_BYTES = 1 << 20
BLOCKS_AHEAD = 3
DEFLATE_LEVEL = 1  # Packing takes most of the time to seal, and higher levels save little.


class ZipWriter:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.digests: dict[str, str] = {}

    def add(self, name: str, content: bytes) -> None:
        with self._member(name) as write:
            write(content)

    def add_lines(self, name: str, lines: Iterable[bytes]) -> None:
        """Of any size. The caller makes the next lines while a thread packs the last."""
        writes: deque[Future[None]] = deque()
        with self._member(name, may_be_huge=True) as write, ThreadPoolExecutor(1) as worker:
            for block in _blocks(lines):
                writes.append(worker.submit(write, block))
                if len(writes) > BLOCKS_AHEAD:
                    writes.popleft().result()
            for pending in writes:
                pending.result()

    @contextmanager
    def _member(self, name: str, *, may_be_huge: bool = False) -> Iterator[Callable[[bytes], None]]:
        digest = sha256()
        with self._archive.open(name, "w", force_zip64=may_be_huge) as member:

            def write(block: bytes) -> None:
                digest.update(block)
                member.write(block)

            yield write
        self.digests[name] = digest.hexdigest()


def _blocks(lines: Iterable[bytes]) -> Iterator[bytes]:
    block, size = [], 0
    for line in lines:
        block.append(line)
        size += len(line)
        if size >= BLOCK_BYTES:
            yield b"".join(block)
            block, size = [], 0
    yield b"".join(block)


@contextmanager
def write_zip(path: Path) -> Iterator[ZipWriter]:
    if is_stream(path):
        raise KeelmarkError(f"{path} is a pipe or a device; name a file for the bundle")
    with write_whole(path) as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=DEFLATE_LEVEL) as archive:
            archive.comment = b" " * CHECKSUM_BYTES
            yield ZipWriter(archive)
        comment = checksum_comment(file)
        file.seek(-CHECKSUM_BYTES, os.SEEK_END)
        file.write(comment)
