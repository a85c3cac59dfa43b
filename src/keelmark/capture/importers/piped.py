"""Input from a pipe. An import commits to a file's digest before it reads the file, so the input is saved first."""

from __future__ import annotations

import hashlib
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from keelmark.capture.importers.documents import chunks_of, measured
from keelmark.proof.errors import UnreadableError


def as_path(name: str, cleanup: ExitStack) -> Path:
    """`-` is standard input, and /dev/fd/N is a shell's <(command). A private copy lasts until `cleanup` ends.

    An import commits to a file's digest before it reads the file, so piped input is saved first.
    """
    if not re.fullmatch(r"-|/dev/stdin|/dev/fd/[0-9]+", name):
        return Path(name)
    source = sys.stdin.buffer if name == "-" else cleanup.enter_context(open(name, "rb"))  # noqa: SIM115
    if source.isatty():
        raise UnreadableError("standard input is a terminal; pipe a file into keelmark, or name one")
    saved = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="keelmark-")), "input")
    with open(saved, "w+b") as file:
        try:
            file.writelines(measured(chunks_of(source)))
            file.flush()
        except UnreadableError as error:
            raise UnreadableError(f"the piped input: {error}") from None
        except OSError as error:
            cause = f"the piped input cannot be saved in {tempfile.gettempdir()}: {error.strerror}"
            raise UnreadableError(f"{cause}; set TMPDIR to a folder with room, or name a file") from None
        if not file.tell():
            raise UnreadableError("the piped input is empty")
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return saved.rename(saved.with_name(f"piped-{digest[:16]}.jsonl"))  # Some sessions are named after their file.
