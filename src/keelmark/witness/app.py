"""The witness over HTTP: C2SP tlog-witness, its own log as tlog-tiles, and a health check."""

from __future__ import annotations

import asyncio
import hmac
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keelmark.anchor.protocol import LOG_KEY_HEADER, RECEIPT_HEADER, SIZE_TYPE
from keelmark.proof.checkpoint import Checkpoint, Tile
from keelmark.proof.errors import TamperedError
from keelmark.proof.note import Key, Note
from keelmark.proof.spelling import to_base64
from keelmark.witness.core import Cosigned, Witness
from keelmark.witness.database import DatabaseError
from keelmark.witness.request import MAX_REQUEST_BYTES, RefusedError, Submission

BURST_SECONDS = 10
MAX_CLIENTS = 100_000


class RateLimit:
    """A token bucket for each client address, in bounded memory. A `rate` of zero is no limit."""

    def __init__(self, rate: float) -> None:
        self._rate, self._burst = rate, max(rate * BURST_SECONDS, 1)
        self._buckets: dict[str, tuple[float, float]] = {}  # Least recently seen first.

    def allows(self, client: str) -> bool:
        if not self._rate:
            return True
        now = time.monotonic()
        tokens, then = self._buckets.pop(client, (self._burst, now))
        tokens = min(tokens + (now - then) * self._rate, self._burst)
        self._buckets[client] = tokens - 1 if tokens >= 1 else tokens, now
        if len(self._buckets) > MAX_CLIENTS:
            self._buckets = dict(list(self._buckets.items())[MAX_CLIENTS // 2 :])
        return tokens >= 1


MAX_BATCH = 256
MAX_WAITING = 4096


class Batcher:
    """Group commit: the submissions that arrive during one write to the disk share the next."""

    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._waiting: list[tuple[Submission, asyncio.Future[Cosigned | RefusedError]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def cosign(self, submission: Submission) -> Cosigned | RefusedError:
        if len(self._waiting) >= MAX_WAITING:
            return RefusedError(503, "the witness is overloaded; try again shortly")
        outcome = asyncio.get_running_loop().create_future()
        self._waiting.append((submission, outcome))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        result: Cosigned | RefusedError = await asyncio.shield(outcome)
        return result

    async def _write(self) -> None:
        while self._waiting:
            await self._gather()
            batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
            try:
                results = await self._cosign_many([submission for submission, _ in batch])
            except Exception as error:
                for _, outcome in batch:
                    outcome.set_exception(error)
            else:
                for (_, outcome), result in zip(batch, results):
                    outcome.set_result(result)

    async def _gather(self) -> None:
        """Waits only while each turn of the loop brings another, for a turn accepts just one new connection."""
        count = 0
        while count < len(self._waiting) < MAX_BATCH:
            count = len(self._waiting)
            await asyncio.sleep(0)

    async def _cosign_many(self, submissions: list[Submission]) -> list[Cosigned | RefusedError]:
        if self._witness.is_remote:
            return await asyncio.to_thread(self._witness.cosign_many, submissions)
        # A local commit is over too soon to repay a thread's fight for the interpreter. Requests wait in the kernel.
        return self._witness.cosign_many(submissions)


DEFAULT_RATE = 500.0  # A second from one address, which may be a whole office. Reads are counted apart.
BODY_PATIENCE = 10  # Seconds.

LogEvent = dict[str, Any]

_SUBMIT_PATH = "/add-checkpoint"
_REFUSAL_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    413: {"connection": "close"},
    429: {"retry-after": "1"},
}
_FRESH, _IMMUTABLE = {"cache-control": "no-store"}, {"cache-control": "public, max-age=31536000, immutable"}


class Access(NamedTuple):
    """Without a `token`, any log whose origin follows from its key may enrol. With `enrol` off, none may."""

    token: str | None = None
    enrol: bool = True
    rate: float = DEFAULT_RATE


def create_witness_app(
    witness: Witness, access: Access, report: Callable[[LogEvent], None] = lambda event: None
) -> Starlette:
    """The application can be mounted under a prefix. `report` gets one event for each request."""

    def about(request: Request) -> Response:
        return PlainTextResponse(f"A keelmark witness (C2SP tlog-witness). Its key:\n{witness.key}\n")

    def vkey(request: Request) -> Response:
        return PlainTextResponse(f"{witness.key}\n")

    def own_checkpoint(request: Request) -> Response:
        return PlainTextResponse(witness.log.head(), headers=_FRESH)

    def health(request: Request) -> Response:
        size = Checkpoint.parse(Note.parse(witness.log.head()).text).size
        return JSONResponse({"ok": True, "name": witness.key.name, "entries": size}, headers=_FRESH)

    def tile(request: Request) -> Response:
        if (asked := Tile.parse(f"tile/{request.path_params['rest']}")) and (content := witness.log.tile(asked)):
            return Response(content, headers=_IMMUTABLE, media_type="application/octet-stream")
        raise HTTPException(404)

    def last_cosigned(request: Request) -> Response:
        origin = request.path_params["origin"]
        if re.fullmatch("[0-9a-f]{64}", origin) and (note := witness.latest(origin)):
            return PlainTextResponse(note, headers=_FRESH)
        raise HTTPException(404)

    app = Starlette(
        routes=[
            Route(_SUBMIT_PATH, _Submissions(witness, access).add_checkpoint, methods=["POST"]),
            Route("/", about),
            Route("/vkey", vkey),
            Route("/checkpoint", own_checkpoint),
            Route("/healthz", health),
            Route("/tile/{rest:path}", tile),
            Route("/{origin}/checkpoint", last_cosigned),
        ],
        middleware=[Middleware(_LimitsAndLog, access.rate, report)],
        exception_handlers=dict.fromkeys([HTTPException, RefusedError, DatabaseError], _refuse),
    )
    app.router.redirect_slashes = False
    return app


class _LimitsAndLog:
    """Limits each address's rate, and reports each request. Handlers add to the event in `request.state`."""

    def __init__(self, app: ASGIApp, rate: float, report: Callable[[LogEvent], None]) -> None:
        self._app, self._report = app, report
        self._submissions, self._reads = RateLimit(rate), RateLimit(rate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, started = Request(scope), time.monotonic()
        client = request.client.host if request.client else ""
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        event: LogEvent = {"event": "request", "client": client, "method": request.method, "path": path[1:201]}
        request.state.event = event

        async def noting_status(message: Message) -> None:
            if "status" in message:
                event["status"] = message["status"]
            await send(message)

        answer: ASGIApp = self._app
        if not (self._submissions if path == _SUBMIT_PATH else self._reads).allows(client):
            answer = await _refuse(request, RefusedError(429, "too many requests from this address; try again shortly"))
        await answer(scope, receive, noting_status)
        self._report(event | {"ms": round((time.monotonic() - started) * 1000, 1)})


class _Submissions:
    def __init__(self, witness: Witness, access: Access) -> None:
        self._key, self._access, self._batcher = witness.key, access, Batcher(witness)

    async def add_checkpoint(self, request: Request) -> Response:
        body, offered, event = await _read_body(request), request.headers.get(LOG_KEY_HEADER), request.state.event
        admitted, log_key = self._has_token(request.headers), None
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
        line = outcome.note.only(self._key).encode().rpartition(b"\n\n")[2]
        return PlainTextResponse(line, headers={RECEIPT_HEADER: to_base64(outcome.receipt.encode())})

    def _has_token(self, headers: Headers) -> bool:
        given = headers.get("authorization", "").encode("latin-1")
        return not self._access.token or hmac.compare_digest(given, f"Bearer {self._access.token}".encode())


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_PATIENCE):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_REQUEST_BYTES:
                    raise RefusedError(413, f"a request may have at most {MAX_REQUEST_BYTES:,} bytes")
    except TimeoutError:
        raise RefusedError(408, "the request took too long to arrive") from None
    except ClientDisconnect:
        raise RefusedError(400, "the client left before its request had arrived") from None
    return bytes(body)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        reason = "that method is not allowed here" if error.status_code == 405 else "there is nothing here"
        request.state.event["reason"] = reason
        return PlainTextResponse(f"{reason}\n", error.status_code, error.headers)
    request.state.event["reason"] = str(error)
    if not isinstance(error, RefusedError):  # The cause may name hosts and users.
        return PlainTextResponse("the witness cannot use its database\n", 503)
    if error.size is not None:
        return Response(f"{error.size}\n", error.status, {"content-type": SIZE_TYPE})
    return PlainTextResponse(f"{error}\n", error.status, _REFUSAL_HEADERS.get(error.status))
