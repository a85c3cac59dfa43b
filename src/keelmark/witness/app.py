"""The witness over HTTP: C2SP tlog-witness, its own log as tlog-tiles, and a health check."""

from __future__ import annotations

import asyncio
import hmac
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from keelmark.anchor.protocol import LOG_KEY_HEADER, RECEIPT_HEADER, SIZE_TYPE
from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import TamperedError
from keelmark.proof.note import Key, Note
from keelmark.proof.spelling import to_base64
from keelmark.proof.tiles import Tile
from keelmark.witness.batching import Batcher
from keelmark.witness.core import Witness
from keelmark.witness.database import DatabaseError
from keelmark.witness.rate_limit import RateLimit
from keelmark.witness.request import MAX_REQUEST_BYTES, RefusedError, Submission

DEFAULT_RATE = 500.0  # A second from one address, which may be a whole office. Reads are counted apart.
BODY_PATIENCE = 10  # Seconds.

Event = dict[str, Any]
_FRESH, _IMMUTABLE = {"cache-control": "no-store"}, {"cache-control": "public, max-age=31536000, immutable"}


class Access(NamedTuple):
    """Without a `token`, any log whose origin follows from its key may enrol. With `enrol` off, none may."""

    token: str | None = None
    enrol: bool = True
    rate: float = DEFAULT_RATE


class WitnessApp:
    """An ASGI application, which can be mounted under a prefix. `report` gets one event for each request."""

    def __init__(self, witness: Witness, access: Access, report: Callable[[Event], None] = lambda event: None) -> None:
        self._witness, self._access, self._report = witness, access, report
        self._batcher = Batcher(witness)
        self._submissions, self._reads = RateLimit(access.rate), RateLimit(access.rate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        started, client = time.monotonic(), (scope.get("client") or [""])[0]
        path = scope["path"].removeprefix(scope.get("root_path", "")).removeprefix("/")
        event: Event = {"event": "request", "client": client, "method": scope["method"], "path": path[:200]}
        submitting = path == "add-checkpoint"
        methods = ("POST",) if submitting else ("GET", "HEAD")
        try:
            if scope["method"] not in methods:
                raise RefusedError(405, "that method is not allowed here")
            if not (self._submissions if submitting else self._reads).allows(client):
                raise RefusedError(429, "too many requests from this address; try again shortly")
            if submitting:
                response = await self._add_checkpoint(Headers(scope=scope), receive, event)
            else:
                response = await asyncio.to_thread(self._read, path)
        except RefusedError as refusal:
            event["reason"], response = str(refusal), _refusal_response(refusal)
            response.headers["allow"] = ", ".join(methods)
        except DatabaseError as error:
            event["reason"], response = str(error), PlainTextResponse("the witness cannot use its database\n", 503)
        await response(scope, receive, send)
        self._report(event | {"status": response.status_code, "ms": round((time.monotonic() - started) * 1000, 1)})

    async def _add_checkpoint(self, headers: Headers, receive: Receive, event: Event) -> Response:
        body, offered = await _read_body(receive), headers.get(LOG_KEY_HEADER)
        admitted, log_key = self._has_token(headers), None
        if offered and admitted and self._access.enrol:
            with suppress(TamperedError):
                log_key = Key.parse(offered)
        submission = Submission.parse(body, log_key)
        origin, size, _ = submission.checkpoint()
        event.update(origin=origin, old=submission.old_size, size=size)
        outcome = await self._batcher.cosign(submission)
        if isinstance(outcome, RefusedError):
            if outcome.status == 404 and offered and self._access.enrol and not admitted:
                raise RefusedError(401, "a new log needs this witness's token to enrol")
            if outcome.note:  # Validly signed, so it may be evidence of a fork.
                event["checkpoint"] = outcome.note.encode().decode()
            raise outcome
        event["entry"] = outcome.receipt.position
        line = outcome.note.only(self._witness.key).encode().rpartition(b"\n\n")[2]
        return PlainTextResponse(line, headers={RECEIPT_HEADER: to_base64(outcome.receipt.encode())})

    def _has_token(self, headers: Headers) -> bool:
        given = headers.get("authorization", "").encode("latin-1")
        return not self._access.token or hmac.compare_digest(given, f"Bearer {self._access.token}".encode())

    def _read(self, path: str) -> Response:
        witness = self._witness
        if path == "checkpoint":
            return PlainTextResponse(witness.log.head(), headers=_FRESH)
        if path == "vkey":
            return PlainTextResponse(f"{witness.key}\n")
        if path == "healthz":
            size = Checkpoint.parse(Note.parse(witness.log.head()).text).size
            return JSONResponse({"ok": True, "name": witness.key.name, "entries": size}, headers=_FRESH)
        if (tile := Tile.parse(path)) and (content := witness.log.tile(tile)):
            return Response(content, headers=_IMMUTABLE, media_type="application/octet-stream")
        if re.fullmatch(r"[0-9a-f]{64}/checkpoint", path) and (note := witness.latest(path[:64])):
            return PlainTextResponse(note, headers=_FRESH)
        if not path:
            return PlainTextResponse(f"A keelmark witness (C2SP tlog-witness). Its key:\n{witness.key}\n")
        raise RefusedError(404, "there is nothing here")


async def _read_body(receive: Receive) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_PATIENCE):
            while True:
                message = await receive()
                body += message.get("body", b"")
                if len(body) > MAX_REQUEST_BYTES:
                    raise RefusedError(413, f"a request may have at most {MAX_REQUEST_BYTES:,} bytes")
                if not message.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        raise RefusedError(408, "the request took too long to arrive") from None


def _refusal_response(refusal: RefusedError) -> Response:
    if refusal.size is not None:
        return Response(f"{refusal.size}\n", refusal.status, {"content-type": SIZE_TYPE})
    headers = {
        401: {"www-authenticate": "Bearer"},
        408: {"connection": "close"},
        413: {"connection": "close"},
        429: {"retry-after": "1"},
    }
    return PlainTextResponse(f"{refusal}\n", refusal.status, headers.get(refusal.status))
