"""Who is asking, and whether they may. A program shows a token; a browser, the cookie that signing in gave it."""

from __future__ import annotations

import secrets
import time
from typing import NamedTuple

from sqlalchemy import delete, select
from starlette.requests import Request

from keelmark.team.archive.archive import Archive
from keelmark.team.archive.database import Transaction
from keelmark.team.archive.management import hash_of
from keelmark.team.archive.owners import Scope
from keelmark.team.archive.tables import Person, SignIn, Token
from keelmark.team.roles import PUSH, READ_ALL, ROLES
from keelmark.web.backend import Refusal

COOKIE = "keelmark_sign_in"
SIGN_IN_PATH = "/auth/login"
SIGN_IN_SECONDS = 8 * 3600
REPEAT_SECONDS = 60  # An open page asks again every second. That is one entry in the ledger in this time.
_MAX_REMEMBERED = 10_000


class Caller(NamedTuple):
    name: str  # As the ledger gives it.
    role: str
    owner: str  # Whose sessions are their own.
    token: str = ""

    def may(self, permission: str) -> bool:
        return permission in ROLES.get(self.role, ())

    def scope(self) -> Scope:
        """The sessions that they may read."""
        return Scope(None if self.may(READ_ALL) else self.owner)


class Gate:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._noted: dict[tuple[str, ...], float] = {}

    def admit(self, request: Request, permission: str) -> Caller:
        caller = self._identify(request)
        if not caller.may(permission):
            self.note(caller, "denied", method=request.method, path=request.scope["path"][:200])
            raise Refusal(403, f"the role {caller.role or 'none'} does not allow that")
        if permission == PUSH and not caller.token:
            raise Refusal(403, "only a token can push, since a machine is bound to one")
        return caller

    def _identify(self, request: Request) -> Caller:
        if "authorization" in request.headers:
            scheme, _, secret = request.headers["authorization"].partition(" ")
            return self.holder_of(secret if scheme.lower() == "bearer" else "")
        caller = None
        if cookie := request.cookies.get(COOKIE):
            with self._archive.database.open() as db:
                caller = _signed_in(db, cookie)
        if caller is None:
            raise Refusal(401, "sign in, or send a token as `Authorization: Bearer TOKEN`", SIGN_IN_PATH)
        # Another site can make a browser send its cookie, but not this header.
        if request.method not in ("GET", "HEAD") and "x-keelmark" not in request.headers:
            raise Refusal(403, "a change made with a cookie must have the header X-Keelmark")
        return caller

    def holder_of(self, secret: str) -> Caller:
        with self._archive.database.open() as db:
            token = db.scalar(select(Token).where(Token.sha256 == hash_of(secret.strip())))
        if token is None or token.revoked:
            raise Refusal(
                401, f"the token {'was revoked' if token else 'is not known here'}; ask an admin for a new one"
            )
        return _holder(token)

    def note(self, caller: Caller, kind: str, *, always: bool = False, **what: object) -> None:
        """Record a reading in the ledger. If that fails, the reading does not happen."""
        key, present = (caller.name, kind, repr(what)), time.monotonic()
        if always or self._noted.get(key, 0) < present:
            self._archive.ledger.append(kind, {"by": caller.name, "as": caller.role, **what})
            if len(self._noted) > _MAX_REMEMBERED:
                self._noted = {}
            self._noted[key] = present + REPEAT_SECONDS

    def sign_in(self, caller: Caller, subject: str = "") -> str:
        """Returns the cookie. The catalogue keeps only its hash."""
        cookie, present = secrets.token_urlsafe(32), time.time()
        self.note(caller, "sign-in", always=True)
        with self._archive.database.change() as db:
            db.execute(delete(SignIn).where(SignIn.expires < present))
            db.add(
                SignIn(sha256=hash_of(cookie), subject=subject, token=caller.token, expires=present + SIGN_IN_SECONDS)
            )
        return cookie

    def sign_out(self, request: Request) -> None:
        with self._archive.database.change() as db:
            db.execute(delete(SignIn).where(SignIn.sha256 == hash_of(request.cookies.get(COOKIE, ""))))


def _holder(token: Token) -> Caller:
    return Caller(
        f"token {token.id}" + (f" of {token.owner}" if token.owner else ""), token.role, token.owner, token.id
    )


def _signed_in(db: Transaction, cookie: str) -> Caller | None:
    """The role is read each time, so that a change or a revocation takes effect at once."""
    sign_in = db.get(SignIn, hash_of(cookie))
    if sign_in is None or sign_in.expires < time.time():
        return None
    if sign_in.token:
        token = db.get(Token, sign_in.token)
        return _holder(token) if token and not token.revoked else None
    person = db.get(Person, sign_in.subject)
    return Caller(person.name, person.role, person.name) if person else None
