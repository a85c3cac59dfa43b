"""The only way out to an anchoring service. Each request is checked, and shown, before it leaves."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from keelmark.anchor.protocol import LOG_KEY_HEADER, MAX_PROOF_LINES
from keelmark.anchor.services import Service
from keelmark.outbound import Client, Reply
from keelmark.proof.errors import KeelmarkError

TIMESTAMP_QUERY, WITNESS_REQUEST, REKOR_REQUEST = "application/timestamp-query", "text/plain", "application/json"
QUERY_START = bytes.fromhex("30430201013031300d060960864801650304020105000420")
QUERY_NONCE, QUERY_END = b"\x02\x08", b"\x01\x01\xff"
STORE_ORIGIN = "keelmark/[0-9a-f]{32}"

_B64, _COUNT = "[A-Za-z0-9+/]", "[0-9]{1,19}"
_HASH, _ECDSA = f"{_B64}{{43}}=", f"{_B64}{{80,96}}={{0,2}}"
_REKOR_FORMS = (
    r'\{"apiVersion":"0\.0\.1","kind":"hashedrekord","spec":\{"data":\{"hash":\{"algorithm":"sha256",'
    r'"value":"[0-9a-f]{64}"\}\},"signature":\{"content":"' + _ECDSA + r'","publicKey":\{"content":"'
    f"{_B64}{{238}}==" + r'"\}\}\}\}',
    r'\{"hashedRekordRequestV002":\{"digest":"' + _HASH + r'","signature":\{"content":"' + _ECDSA + r'",'
    r'"verifier":\{"publicKey":\{"rawBytes":"' + f"{_B64}{{122}}==" + r'"\},'
    r'"keyDetails":"PKIX_ECDSA_P256_SHA_256"\}\}\}\}',
)


class OutgoingRequest(NamedTuple):
    """Every header that is sent is in `headers`."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes


def check_outgoing(request: OutgoingRequest, origin: str = STORE_ORIGIN) -> None:
    """Stops a request unless its bytes match one of a few exact forms.

    Each form has room only for keys, hashes, counts and signatures, so nothing of a session can be in it.
    `origin` is a pattern for the one kind of name that may appear.
    """
    headers = {
        "host": "[!-~]{1,300}",
        "user-agent": "keelmark",
        "content-length": _COUNT,
        "content-type": "|".join((TIMESTAMP_QUERY, WITNESS_REQUEST, REKOR_REQUEST)),
        "authorization": "Bearer [!-~]{1,512}",
        LOG_KEY_HEADER: rf"{origin}\+[0-9a-f]{{8}}\+{_B64}{{44}}",
    }
    checkpoint = f"{origin}\n{_COUNT}\n{_HASH}\n\n\u2014 {origin} {_B64}{{91}}=\n"
    bodies = {
        None: b"",
        TIMESTAMP_QUERY: re.escape(QUERY_START) + b".{32}" + QUERY_NONCE + b".{8}" + QUERY_END,
        WITNESS_REQUEST: f"old {_COUNT}\n(?:{_HASH}\n){{0,{MAX_PROOF_LINES}}}\n{checkpoint}".encode(),
        REKOR_REQUEST: "|".join(_REKOR_FORMS).encode(),
    }
    for name, value in request.headers.items():
        if name not in headers or not re.fullmatch(headers[name], value):
            raise KeelmarkError(f"a request was stopped before it left: its header {name} is not an allowed one")
    if not re.fullmatch(bodies[request.headers.get("content-type")], request.body, re.DOTALL):
        raise KeelmarkError("a request was stopped before it left: its body is not in an allowed form")


DEFAULT_TIMEOUT = 30.0  # Seconds for a whole exchange. Rekor v2 can take 20.


class DryRun(Exception):  # noqa: N818
    """Raised in place of sending."""


@contextmanager
def naming(service: Service) -> Iterator[None]:
    """Puts the service's name on any failure."""
    try:
        yield
    except KeelmarkError as error:
        error.args = (f"{service}: {error}",)
        raise


class Transport:
    """`show` sees each request just before it would leave."""

    def __init__(
        self,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        show: Callable[[OutgoingRequest], None] = lambda request: None,
        dry_run: bool = False,
        origin: str = STORE_ORIGIN,
    ) -> None:
        self.timeout, self.dry_run = timeout, dry_run
        self._show, self._origin = show, origin
        self._client = Client(timeout)

    def get(self, url: str) -> Reply:
        return self._send(OutgoingRequest("GET", url, {}, b""))

    def post(self, url: str, content_type: str, body: bytes, headers: Mapping[str, str] | None = None) -> Reply:
        framing = {"content-type": content_type, "content-length": str(len(body))}
        return self._send(OutgoingRequest("POST", url, {**framing, **(headers or {})}, body))

    def _send(self, request: OutgoingRequest) -> Reply:
        request = request._replace(
            headers={"host": urlsplit(request.url).netloc, "user-agent": "keelmark"} | request.headers
        )
        check_outgoing(request, self._origin)

        def show() -> None:
            self._show(request)
            if self.dry_run:
                raise DryRun

        return self._client.send(*request, before=show)
