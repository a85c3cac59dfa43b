"""The one server that the HTTP proxy may reach, and the paths on it that a client may ask for."""

from __future__ import annotations

import re
import socket
from base64 import b64encode
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin, urlsplit

from keelmark.proof.errors import KeelmarkError

if TYPE_CHECKING:
    import ssl

CONNECT_SECONDS = 30
MIN_SECRET_BYTES = 8  # Hiding anything shorter would hide ordinary words.
MAX_REDIRECTS_KEPT = 64

_DEFAULT_PORTS = {"http": 80, "https": 443}
_CREDENTIAL_NAME = re.compile(rb"(?i)authorization|token|secret|api-?_?key|^key$|password")
_URL_SAFE = "%/?:@!$&'()*+,;=[]~"


def credentials_in(pairs: list[tuple[bytes, bytes]]) -> list[bytes]:
    """The values, without a scheme such as Bearer, of the headers or query fields that hold credentials."""
    # Mcp-Param-* headers repeat a call's arguments, which belong in the record.
    values = [value for name, value in pairs if _CREDENTIAL_NAME.search(name) and name[:4].lower() != b"mcp-"]
    return [secret for value in values if len(secret := value.rpartition(b" ")[2]) >= MIN_SECRET_BYTES]


class Upstream:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            self._address = parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme]
            self.authority = parts.netloc.rpartition("@")[2].encode("idna")
            if not parts.hostname or not re.fullmatch(rb"[\w.:\[\]%-]+", self.authority):
                raise ValueError
        except (ValueError, KeyError):
            raise KeelmarkError("--upstream must be an http or https URL, such as https://example.com/mcp") from None
        self._scheme = parts.scheme
        self.host = self._address[0]
        self.origin = f"{parts.scheme}://{self.authority.decode()}"  # The rest of the URL may be a credential.
        self.path = quote(parts.path or "/", _URL_SAFE)
        self._query = quote(parts.query, _URL_SAFE)
        self._redirects: set[str] = set()
        login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        self.authorization = b"Basic " + b64encode(login.encode()) if login != ":" else b""
        fields = [field.partition("=") for field in self._query.split("&")]
        named = [(name.encode(), unquote_to_bytes(value)) for name, _, value in fields]
        named += (b"password", unquote_to_bytes(parts.password or "")), (b"authorization", self.authorization)
        self.secrets = credentials_in(named)

    def connect(self) -> socket.socket:
        connection = socket.create_connection(self._address, CONNECT_SECONDS)
        return self._tls.wrap_socket(connection, server_hostname=self.host) if self._scheme == "https" else connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        import ssl

        return ssl.create_default_context()

    def target_for(self, asked: str) -> str | None:
        """What to ask the upstream for, or None if the client's request is not for the MCP endpoint."""
        path, _, query = asked.partition("?")
        if path.rstrip("/") != self.path.rstrip("/") and path not in self._redirects:
            return None
        fields = [field for field in self._query.split("&") if field and field not in query.split("&")]
        query = "&".join(filter(None, [*fields, query]))
        return f"{path}?{query}" if query else path

    def own_target(self, reference: str, base: str) -> str | None:
        """The path and query that a URL from the upstream names, or None if it is on another origin."""
        try:
            parts = urlsplit(urljoin(self.origin + base.partition("?")[0], reference))
            address = parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
        except ValueError:
            return None
        if (parts.scheme, address) != (self._scheme, self._address):
            return None
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        return quote(target, _URL_SAFE, errors="surrogateescape")

    def allow_redirect(self, target: str) -> None:
        if len(self._redirects) < MAX_REDIRECTS_KEPT:
            self._redirects.add(target.partition("?")[0])
