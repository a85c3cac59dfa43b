"""The only way out to an anchoring service: a checked request, a deadline, and a bounded reply."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from keelmark.anchor.outgoing import STORE_ORIGIN, Request, check_outgoing
from keelmark.anchor.services import Service
from keelmark.proof.errors import KeelmarkError, UnreadableError

if TYPE_CHECKING:
    import httpx2

DEFAULT_TIMEOUT = 30.0  # Seconds for a whole exchange. Rekor v2 can take 20.
MAX_REPLY_BYTES = 1 << 20
BUSY_RETRIES = 2


class UnavailableError(UnreadableError):
    """The service gave no usable answer. That says nothing against it or against the store."""


class DryRun(Exception):  # noqa: N818
    """Raised in place of sending."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def unexpected(self) -> UnavailableError:
        if 300 <= self.status < 400:
            return UnavailableError("it redirects elsewhere, which is never followed; name the final address")
        said = " ".join(self.body[:200].decode(errors="replace").split())
        return UnavailableError(f"it answered HTTP {self.status}" + (f": {said}" if said and "<" not in said else ""))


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

    @cached_property
    def _client(self) -> httpx2.Client:
        import httpx2  # Slow to import, and most runs of `seal` and `status` send nothing.

        try:
            return httpx2.Client()
        except (ImportError, ValueError, OSError, httpx2.InvalidURL) as error:  # The message may quote a password.
            settings = "HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE"
            raise UnavailableError(f"no connection can be set up ({type(error).__name__}); check {settings}") from None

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
        for attempt in range(BUSY_RETRIES + 1):
            time.sleep(attempt)
            self._show(request)
            if self.dry_run:
                raise DryRun
            reply = self._within_deadline(request)
            if reply.status != 429:
                break
        return reply

    def _within_deadline(self, request: Request) -> Reply:
        """A socket's timeout starts again with every byte, so a service that drips them needs a deadline outside it."""
        client, outcomes = self._client, queue.SimpleQueue[Reply | Exception]()
        deadline = time.monotonic() + self.timeout

        def exchange() -> None:
            try:
                outcomes.put(_exchange(client, request, deadline))
            except Exception as error:
                outcomes.put(error)

        threading.Thread(target=exchange, daemon=True).start()
        with suppress(queue.Empty):
            outcome = outcomes.get(timeout=self.timeout)
            if isinstance(outcome, Reply):
                return outcome
            if time.monotonic() < deadline:
                raise outcome
        raise UnavailableError(f"it did not answer within {self.timeout:g} s")


def _exchange(client: httpx2.Client, request: Request, deadline: float) -> Reply:
    import httpx2

    timeouts = {"timeout": httpx2.Timeout(deadline - time.monotonic() + 1).as_dict()}
    try:
        # Built apart from the client, so that it gains no default header and no cookie.
        exact = httpx2.Request(
            request.method, request.url, headers=request.headers, content=request.body, extensions=timeouts
        )
        response, body = client.send(exact, stream=True), b""
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES or time.monotonic() > deadline + 1:
                    raise UnavailableError(f"its answer is larger than {MAX_REPLY_BYTES:,} bytes")
        finally:
            response.close()
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise UnavailableError(f"there was no proper answer ({str(error)[:200] or type(error).__name__})") from None
    return Reply(response.status_code, response.headers, body)
