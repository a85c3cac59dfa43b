"""Talks to an archive over HTTP."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Protocol
from urllib.parse import urlencode

from keelmark.outbound import REDIRECTS, Client, UnavailableError
from keelmark.proof.errors import UnreadableError
from keelmark.team.push.destination import Destination
from keelmark.team.upload import PUSH_PATH, STATUSES, PushStatus, Upload, UploadError, join_sections

MAX_REPLY_BYTES = 4 << 20


class UnreachableError(UnreadableError):
    """The archive gave no usable answer. It may or may not have the upload, and the next push finds out."""


class Channel(Protocol):
    def status(self, origins: Sequence[str]) -> PushStatus: ...

    def send(self, upload: Upload) -> PushStatus:
        """On return the upload is durable. Raises UploadError."""


class HttpChannel:
    def __init__(self, destination: Destination, timeout: float = 120) -> None:
        self._destination = destination
        is_plain = destination.url.lower().startswith("http:")  # A proxy would see the token.
        self._client = Client(timeout, retry_on=(429, 503), limit=MAX_REPLY_BYTES, direct=is_plain)

    def status(self, origins: Sequence[str]) -> PushStatus:
        return self._ask("GET", f"{PUSH_PATH}?{urlencode({'log': origins}, doseq=True)}")

    def send(self, upload: Upload) -> PushStatus:
        return self._ask("POST", PUSH_PATH, join_sections(upload.sections()))

    def _ask(self, method: str, path: str, content: bytes = b"") -> PushStatus:
        self._destination.check()
        url, headers = self._destination.url, {"authorization": f"Bearer {self._destination.token}"}
        headers |= {"user-agent": "keelmark"} | ({"content-type": "application/octet-stream"} if content else {})
        try:
            code, _, body = self._client.send(method, url + path, headers, content)
        except UnavailableError as error:
            raise UnreachableError(f"cannot reach {url}: {error}. The next push carries on from here") from None
        try:
            fields = json.loads(body)
            if code == 200:
                return PushStatus.from_json(fields)
            reason = str(fields["error"])[:1000]
            if code < 500 and fields.get("code") in STATUSES:
                raise UploadError(fields["code"], f"the archive refused: {reason}", str(fields.get("session", "")))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            reason = REDIRECTS if 300 <= code < 400 else "that is not an archive's answer"
        raise UnreachableError(f"{url} answered HTTP {code}: {reason}")
