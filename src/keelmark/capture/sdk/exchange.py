"""Records one request to a model, and exactly one response to it, however it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from keelmark.capture.sdk.credentials import without_keys
from keelmark.capture.sdk.values import describe_error, encode
from keelmark.proof.line import encode_payload

if TYPE_CHECKING:
    from keelmark.capture.sdk.session import Session

MAX_ERROR_CHARS = 2000


class Exchange:
    def __init__(self, session: Session, body: bytes, about: dict[str, Any]) -> None:
        """Records the request. `about` goes into its `meta`."""
        self._session = session
        self.meta: dict[str, Any] = {"call": session.ledger.new_call_id()[1:-1].decode()}
        self.chunks: list[bytes] = []
        self.decode: Callable[[bytes], bytes] = bytes
        self.credentials: Callable[[], list[str]] = list
        self._recorded = -1  # How many chunks the response's record holds.
        self._done = False
        request = session.history.shorten(self.meta["call"], body)
        payload, copies = request.stored()
        meta = encode(self.meta | about)
        if copies:  # By hand, since `encode` is slow on lists.
            listed = b",".join(map(b"[%d,%d,%d]".__mod__, copies))
            meta = b'%b,"base":%b,"copy":[%b]}' % (meta[:-1], encode(request.base), listed)
        if self._record("llm.request", meta, payload):
            session.history.remember(request)

    def _record(self, kind: str, meta: bytes, payload: bytes) -> bool:
        return self._session.ledger.record(kind, b'"meta":%b,%b' % (meta, encode_payload(payload)[0]))

    def stay_open(self) -> None:
        """The body comes later. If it never does, closing the session records what there is."""
        self._session.open_streams.add(self)

    def interrupt(self) -> None:
        self._respond("session_closed", None)

    def finish(self, *, cut: bool = False, error: BaseException | None = None) -> None:
        """`cut` says that the caller stopped before the end of the body. Only the first call counts."""
        if not self._done:
            self._done = True
            self._respond("closed" if cut else "", error)
            self.chunks = []

    def _respond(self, cut: str, error: BaseException | None) -> None:
        self._session.open_streams.discard(self)
        if self._recorded == len(self.chunks):
            return
        meta = dict(self.meta)
        if cut:
            meta["cut"] = cut
        if self._recorded >= 0:
            meta["again"] = True
        self._recorded = len(self.chunks)
        try:
            body = self.decode(b"".join(self.chunks))
            if error is not None:
                meta["error"] = describe_error(error)
            if error is not None or meta.get("status", 0) >= 400:
                body = self._without_credentials(meta, body)
            self._record("llm.response", encode(meta), body)
        except Exception as failure:
            self._session.ledger.failed("a model's response", failure)

    def _without_credentials(self, meta: dict[str, Any], body: bytes) -> bytes:
        keys = self.credentials()
        if error := meta.get("error"):
            error["message"] = _shortened(without_keys(error["message"], keys))
        return without_keys(body.decode("latin-1"), keys).encode("latin-1")


def _shortened(message: str) -> str:
    """At a space, since half a secret would no longer be recognised."""
    return message if len(message) <= MAX_ERROR_CHARS else message[:MAX_ERROR_CHARS].rpartition(" ")[0]
