"""Talks to an archive over HTTP."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from keelmark.proof.errors import UnreadableError
from keelmark.team.push.destination import Destination
from keelmark.team.upload import PUSH_PATH, STATUSES, Status, Upload, UploadError, join_sections

if TYPE_CHECKING:
    import httpx2

MAX_REPLY_BYTES = 4 << 20
BUSY_PAUSES = (0.2, 1, 3)  # Seconds.


class UnreachableError(UnreadableError):
    """The archive gave no usable answer. It may or may not have the upload, and the next push finds out."""


class Channel(Protocol):
    def status(self, origins: Sequence[str]) -> Status: ...

    def send(self, upload: Upload) -> Status:
        """On return the upload is durable. Raises UploadError."""


class HttpChannel:
    def __init__(self, destination: Destination, timeout: float = 120) -> None:
        self._destination, self._timeout = destination, timeout

    @cached_property
    def _client(self) -> httpx2.Client:
        import ssl

        import httpx2

        self._destination.check()
        is_plain = self._destination.url.lower().startswith("http:")
        return httpx2.Client(
            # Plain HTTP goes through no proxy, which would see the token, and needs no certificates loaded.
            trust_env=not is_plain,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else True,
            headers={"authorization": f"Bearer {self._destination.token}", "user-agent": "keelmark"},
            timeout=httpx2.Timeout(self._timeout, connect=min(self._timeout, 10)),
        )

    def status(self, origins: Sequence[str]) -> Status:
        return self._ask("GET", params={"log": list(origins)})

    def send(self, upload: Upload) -> Status:
        body = join_sections(upload.sections())
        return self._ask("POST", content=body, headers={"content-type": "application/octet-stream"})

    def _ask(self, method: str, **request: Any) -> Status:
        code, body = self._exchange(method, request)
        for pause in BUSY_PAUSES:
            if code not in (429, 503):
                break
            time.sleep(pause)
            code, body = self._exchange(method, request)
        try:
            fields = json.loads(body)
            if code == 200:
                return Status.from_json(fields)
            reason = str(fields["error"])[:1000]
            if code < 500 and fields.get("code") in STATUSES:
                raise UploadError(fields["code"], f"the archive refused: {reason}", str(fields.get("session", "")))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            reason = (
                "it redirects, so name the final address" if 300 <= code < 400 else "that is not an archive's answer"
            )
        raise UnreachableError(f"{self._destination.url} answered HTTP {code}: {reason}")

    def _exchange(self, method: str, request: dict[str, Any]) -> tuple[int, bytes]:
        import httpx2

        url, body = self._destination.url, b""
        try:
            with self._client.stream(method, url + PUSH_PATH, **request) as response:
                for chunk in response.iter_bytes():
                    if len(body := body + chunk) > MAX_REPLY_BYTES:
                        raise UnreachableError(f"the answer of {url} is too large to be an archive's")
                return response.status_code, body
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = str(error)[:200] or type(error).__name__
            raise UnreachableError(f"cannot reach {url} ({cause}). The next push carries on from here") from None
