"""Answers with a session's bundle, or an excerpt of it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from keelmark.proof.seqs import Seqs
from keelmark.web.backend import Recording, Refusal

_CHUNK_BYTES = 1 << 20


def bundle(recording: Recording, request: Request) -> Response:
    only = None
    if listed := request.query_params.get("only"):
        if not recording.can_excerpt:
            raise Refusal(400, "only the store that recorded a session can sign an excerpt of it")
        try:
            only = Seqs.parse(listed)
        except ValueError as error:
            raise Refusal(400, str(error)) from None
    # The file has lost its name before any of it is sent, so no copy stays behind however the download ends.
    with TemporaryDirectory(prefix="keelmark-") as folder:
        path = Path(folder, "bundle.zip")
        recording.write_bundle(path, only)
        file = path.open("rb")
    name = re.sub(r"^\W|[^\w.-]", "_", recording.key[:100], flags=re.ASCII) + (".excerpt" if only else "")
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.keelmark.zip"',
        "Content-Length": str(os.fstat(file.fileno()).st_size),
    }
    return StreamingResponse(_chunks(file), headers=headers, media_type="application/zip")


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
