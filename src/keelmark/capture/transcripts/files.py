"""Finds and opens an agent's files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, cast

from keelmark.proof.errors import UnreadableError
from keelmark.proof.line import MAX_PAYLOAD_BYTES
from keelmark.proof.record import parse_padded_json
from keelmark.store.segments import zstd  # type: ignore[attr-defined]

OPENING_LINES = 1000
READ_BYTES = 1 << 20
TAIL_BYTES = 64 << 10
MAX_EXPANSION = 500  # Times a compressed file's size, beyond the first FREE_EXPANSION_BYTES.
FREE_EXPANSION_BYTES = 64 << 20
MAX_EXPANDED_BYTES = 8 << 30

_FRAME_HEADER_BYTES = 18
_STATED_TIME = re.compile(rb'"timestamp": ?"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,6})\d*)?Z"')


@contextmanager
def _decompressing(path: Path) -> Iterator[BinaryIO]:
    try:
        with zstd.open(path) if path.suffix == ".zst" else open(path, "rb") as file:
            yield cast(BinaryIO, file)
    except (zstd.ZstdError, EOFError) as error:
        raise UnreadableError(f"{path} was not read: it is not a whole zstd file ({error})") from None


def opening_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The JSON objects among a file's first lines."""
    with _decompressing(path) as file:
        for _ in range(OPENING_LINES):
            line = file.readline(MAX_PAYLOAD_BYTES)
            if len(line) in (0, MAX_PAYLOAD_BYTES):
                return
            if isinstance(row := parse_padded_json(line), dict):
                yield row


@contextmanager
def open_transcript(path: Path) -> Iterator[BinaryIO]:
    """A real file with the transcript's content. A compressed one is expanded into a nameless temporary file."""
    with _decompressing(path) as file:
        if path.suffix != ".zst":
            yield file
            return
        from tempfile import TemporaryFile

        limit = min(FREE_EXPANSION_BYTES + MAX_EXPANSION * path.stat().st_size, MAX_EXPANDED_BYTES)
        refusal = f"{path} was not read: it expands to over {limit >> 20} MiB. Decompress it, and import that"
        with open(path, "rb") as packed, suppress(zstd.ZstdError):  # Reading it reports the damage.
            if (zstd.get_frame_info(packed.read(_FRAME_HEADER_BYTES)).decompressed_size or 0) > limit:
                raise UnreadableError(refusal)
        with TemporaryFile() as expanded:
            while chunk := file.read(READ_BYTES):
                if expanded.write(chunk) and expanded.tell() > limit:
                    raise UnreadableError(refusal)
            expanded.seek(0)
            yield expanded


def files_ending_in(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """A folder's own files come before those of its subfolders."""
    for parent, folders, names in os.walk(folder):
        folders.sort()
        base = Path(parent)
        yield from (base / name for name in sorted(names) if name.endswith(suffixes))


def regular_files_under(folder: Path) -> dict[str, Path]:
    """Links are not followed: the agent can write here, and must not steer what gets copied."""
    if not os.path.isdir(folder) or folder.is_symlink():
        return {}
    paths = files_ending_in(folder, ("",))
    return {str(path.relative_to(folder)): path for path in paths if path.is_file() and not path.is_symlink()}


def fingerprint_of(path: str | Path) -> list[int]:
    """Changes whenever the file does, as the change time cannot be set back. Empty if there is no such file."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def hash_range(file: BinaryIO, start: int, end: int) -> str:
    digest = sha256()
    for at in range(start, end, READ_BYTES):
        digest.update(os.pread(file.fileno(), min(READ_BYTES, end - at), at))
    return digest.hexdigest()


def line_at(file: BinaryIO, offset: int) -> int:
    """The number of the line that holds this byte, from 1."""
    starts = range(0, offset, READ_BYTES)
    return 1 + sum(os.pread(file.fileno(), min(READ_BYTES, offset - at), at).count(b"\n") for at in starts)


def latest_time_in(file: BinaryIO, end: int) -> str:
    """Of the rows near its end, if they state one. A file's own time changes when it is copied or restored."""
    start = file.seek(max(0, end - TAIL_BYTES))
    times = _STATED_TIME.findall(file.read(end - start))
    return max((f"{second.decode()}.{fraction.decode():0<6}Z" for second, fraction in times), default="")
