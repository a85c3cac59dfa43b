"""The only way out to an anchoring service. Each request is checked, and shown, before it leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlsplit

from keelmark.anchor.outgoing import STORE_ORIGIN, Request, check_outgoing
from keelmark.anchor.services import Service
from keelmark.outbound import Client, Reply
from keelmark.proof.errors import KeelmarkError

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
        show: Callable[[Request], None] = lambda request: None,
        dry_run: bool = False,
        origin: str = STORE_ORIGIN,
    ) -> None:
        self.timeout, self.dry_run = timeout, dry_run
        self._show, self._origin = show, origin
        self._client = Client(timeout)

    def get(self, url: str) -> Reply:
        return self._send(Request("GET", url, {}, b""))

    def post(self, url: str, content_type: str, body: bytes, headers: Mapping[str, str] | None = None) -> Reply:
        framing = {"content-type": content_type, "content-length": str(len(body))}
        return self._send(Request("POST", url, {**framing, **(headers or {})}, body))

    def _send(self, request: Request) -> Reply:
        request = request._replace(
            headers={"host": urlsplit(request.url).netloc, "user-agent": "keelmark"} | request.headers
        )
        check_outgoing(request, self._origin)

        def show() -> None:
            self._show(request)
            if self.dry_run:
                raise DryRun

        return self._client.send(*request, before=show)
