"""Records an OpenAI or Anthropic client where it hands each attempt to `httpx` or `httpx2`."""

from __future__ import annotations

import re
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from keelmark.capture.sdk.context import Owner
from keelmark.capture.sdk.credentials import keys_in_request
from keelmark.capture.sdk.exchange import Exchange
from keelmark.formats.sdk.frames import event_frames

Client = TypeVar("Client")

# Other endpoints move files or mint keys, so only the fact of a call to them is recorded.
_MODEL_PATH = re.compile(
    r"/(completions|embeddings|moderations|messages|complete|responses(/[^/]+)?|invoke(-with-response-stream)?)/?$"
    r"|:(rawPredict|streamRawPredict)$"
)
_STREAM_TYPE = re.compile("event-?stream")  # Server-sent events, or Bedrock's frames.


def wrap_client(client: Client, owner: Owner) -> Client:
    """Returns a copy that belongs to `owner`. The original records too, but only inside a `with` block."""
    original: Any = client
    http: Any = getattr(client, "_client", None)
    http = getattr(http, "_keelmark_inner", http)
    base = next((each for each in type(http).__mro__ if each.__module__ in ("httpx", "httpx2")), None)
    if base is None or not hasattr(client, "copy"):
        raise TypeError(f"wrap() takes an OpenAI or Anthropic client, not {type(client).__name__}")
    kind: type = type(http)
    stand_in = _recording_class(kind, sys.modules[base.__module__])
    if original._client is http:
        original._client = stand_in(http, Owner(owner.store))
    if owner.session is None:
        return client
    try:
        copy: Client = original.copy(http_client=stand_in(http, owner))
    except TypeError:  # A subclass with a constructor of its own.
        original._client = stand_in(http, owner)
        return client
    return copy


class _Recording:
    """Stands in for an HTTP client, which may be shared with code that is not to be recorded."""

    _keelmark_inner: Any
    _keelmark_owner: Owner

    def __init__(self, inner: Any, owner: Owner) -> None:
        self.__dict__ = inner.__dict__
        self._keelmark_inner, self._keelmark_owner = inner, owner

    def __del__(self) -> None:
        """The SDKs close their HTTP client when it is collected. That is for the real one to do."""


@cache
def _recording_class(kind: type, library: Any) -> Any:
    class Tap(_Tap, library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc]
        pass

    def send(self: _Recording, request: Any, **options: Any) -> Any:
        exchange = _begin(self._keelmark_owner, request)
        if exchange is None:
            return self._keelmark_inner.send(request, **options)
        try:
            response = self._keelmark_inner.send(request, **options)
        except BaseException as error:
            exchange.finish(error=error)
            raise
        return _observe(exchange, response, Tap)

    async def send_async(self: _Recording, request: Any, **options: Any) -> Any:
        exchange = _begin(self._keelmark_owner, request)
        if exchange is None:
            return await self._keelmark_inner.send(request, **options)
        try:
            response = await self._keelmark_inner.send(request, **options)
        except BaseException as error:
            exchange.finish(error=error)
            raise
        return _observe(exchange, response, Tap)

    members = {
        "__slots__": ("_keelmark_inner", "_keelmark_owner"),
        "send": send_async if issubclass(kind, library.AsyncClient) else send,
    }
    return type(kind.__name__, (_Recording, kind), members)


def _begin(owner: Owner, request: Any) -> Exchange | None:
    session = None
    try:
        url = request.url
        path = url.raw_path.partition(b"?")[0].decode()
        is_model = _MODEL_PATH.search(path)
        session = owner.session_for("a model call") if is_model else owner.choose()
        if session is None:
            return None
        about = {"method": request.method, "url": f"{url.scheme}://{url.netloc.decode()}{path}"[:2000]}
        body = getattr(request, "_content", None) if is_model else None
        if body is None:
            about["body"] = "omitted"
        exchange = Exchange(session, body or b"", about)
        if body is None:
            exchange.meta["body"] = "omitted"
        exchange.credentials = partial(keys_in_request, request)
        return exchange
    except Exception as error:
        if session := session or owner.choose():
            session.ledger.failed("a model request", error)
        return None


def _observe(exchange: Exchange, response: Any, tap: type[_Tap]) -> Any:
    exchange.meta["status"] = response.status_code
    content = getattr(response, "_content", None)
    if "body" in exchange.meta:
        exchange.finish()
        return response
    is_json = content is not None and content[:1] == b"{"  # Looking a header up takes longer.
    streamed = not is_json and _STREAM_TYPE.search(response.headers.get("content-type", ""))
    if streamed:
        exchange.meta["stream"] = True
    if content is not None:
        exchange.chunks.append(content)
        exchange.finish()
        return response
    if encoding := response.headers.get("content-encoding"):
        exchange.decode = partial(_decompress, type(response), encoding)
    exchange.stay_open()
    response.stream = tap(response.stream, exchange, bool(streamed) and not encoding)
    return response


def _decompress(response_type: Any, encoding: str, raw: bytes) -> bytes:
    """With the library's own decoders. A body that was cut off gives what it can."""
    pieces: list[bytes] = []
    with suppress(Exception):
        pieces += response_type(200, headers={"content-encoding": encoding}, content=iter([raw])).iter_bytes()
    return b"".join(pieces) or raw


class _Tap:
    """Passes a response's bytes on as they arrive, and keeps them."""

    def __init__(self, stream: Any, exchange: Exchange, has_events: bool) -> None:
        self._stream, self._exchange, self._has_events = stream, exchange, has_events

    def _pieces(self, chunk: bytes) -> tuple[bytes, ...]:
        """The last event goes by itself. A caller that leaves early never asks for it, even if all came at once."""
        if not self._has_events:
            return (chunk,)
        if frames := event_frames(chunk):
            return (chunk[: frames[-1].start], chunk[frames[-1].start :]) if len(frames) > 1 else (chunk,)
        blank = b"\n\r\n" if chunk.endswith(b"\r\n") else b"\n\n"
        cut = chunk.rfind(blank, 0, -2) + len(blank)
        return (chunk[:cut], chunk[cut:]) if cut >= len(blank) else (chunk,)

    def __iter__(self) -> Iterator[bytes]:
        chunks = self._exchange.chunks
        try:
            for chunk in self._stream:
                for piece in self._pieces(chunk):
                    chunks.append(piece)
                    yield piece
        except BaseException as error:
            self._stopped(error)
            raise
        self._exchange.finish()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = self._exchange.chunks
        try:
            async for chunk in self._stream:
                for piece in self._pieces(chunk):
                    chunks.append(piece)
                    yield piece
        except BaseException as error:
            self._stopped(error)
            raise
        self._exchange.finish()

    def _stopped(self, error: BaseException | None = None) -> None:
        self._exchange.finish(cut=True, error=None if isinstance(error, GeneratorExit) else error)

    def close(self) -> None:
        self._stopped()
        self._stream.close()

    async def aclose(self) -> None:
        self._stopped()
        await self._stream.aclose()

    def __del__(self) -> None:
        with suppress(Exception):
            self._stopped()

    def __getattr__(self, name: str) -> Any:
        """httpx2 reads the time taken from the stream that it made."""
        return getattr(self._stream, name)
