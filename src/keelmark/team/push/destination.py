"""The archive that the user has named for a store. There is none by default."""

from __future__ import annotations

import os
import re
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from urllib.parse import urlsplit

from keelmark.anchor.services import check_url
from keelmark.outbound import is_loopback
from keelmark.proof.errors import KeelmarkError
from keelmark.store.store import Store
from keelmark.store.user_config import config_file, edit_settings, read_settings

JOB = "push"
TOKEN_VARIABLE = "KEELMARK_TOKEN"


@dataclass(frozen=True)
class Destination:
    """`key` is the archive's vkey. The first push pins it, unless the user gave it."""

    url: str
    token: str = field(default="", repr=False)
    key: str = ""
    name: str = ""
    include_secrets: bool = False
    allow_http: bool = False

    def check(self) -> None:
        check_url(self.url, "team archive")
        if is_unprotected(self.url) and not self.allow_http:
            raise KeelmarkError(
                f"{self.url} would get your token and records unencrypted. Use https://, or pass --allow-http"
            )
        if not self.token:
            raise KeelmarkError(f"pushing needs a token in {TOKEN_VARIABLE}; an admin makes one with `team token`")
        if not re.fullmatch(r"[!-~]{1,512}", self.token):
            raise KeelmarkError("the token must be one word of ASCII, as `keelmark team token` prints it")


def is_unprotected(url: str) -> bool:
    """Whether it is plain HTTP to somewhere other than this machine."""
    parts = urlsplit(url)
    return not is_loopback(parts.hostname or "") and parts.scheme != "https"


def configured_destination(store: Store) -> Destination | None:
    table = read_settings(store).get(JOB)
    if not table:
        return None
    blank = asdict(Destination(""))
    if "url" not in table or any(type(value) is not type(blank.get(name)) for name, value in table.items()):
        raise KeelmarkError(f"the push table in {config_file()} needs a url, and may have {', '.join(list(blank)[1:])}")
    return Destination(**table | {"url": table["url"].rstrip("/")})


def choose_destination(store: Store, url: str | None, **given: str | bool | None) -> Destination:
    """What was remembered goes only to the address that it was remembered for."""
    known = configured_destination(store)
    if url and (known is None or known.url != url.rstrip("/")):
        known = Destination(url.rstrip("/"))
    if known is None:
        raise KeelmarkError("this store has no archive yet; name one with `keelmark push --to URL`")
    given["token"] = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    return replace(known, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]


def remembered_destination(store: Store) -> Destination | None:
    """For work that the user did not just ask for. A token that was not saved may come from the environment."""
    known = configured_destination(store)
    return known and replace(known, token=known.token or os.environ.get(TOKEN_VARIABLE, "").strip())


def remember(store: Store, destination: Destination | None) -> None:
    """From now on each new head is pushed there. None turns that off."""
    if destination != configured_destination(store):
        with edit_settings(store, JOB) as table:
            table.clear()
            table.update({name: value for name, value in asdict(destination).items() if value} if destination else {})


def anchor_tag(archive_key: str) -> str:
    """Names the archive's cosignatures among a store's anchors."""
    return sha256(f"archive {archive_key}".encode()).hexdigest()[:8]
