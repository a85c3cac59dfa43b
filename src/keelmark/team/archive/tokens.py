"""Tokens, the machines that are bound to them, and changes of owner. The archive keeps only a token's hash."""

from __future__ import annotations

import secrets

from sqlalchemy import select

from keelmark.catalogue.tables import storable
from keelmark.events.event import Json
from keelmark.proof.errors import KeelmarkError
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.database import NotFoundError, Transaction
from keelmark.team.archive.listing import find_machine, find_session
from keelmark.team.archive.owners import record_owner
from keelmark.team.archive.tables import Machine, Recorded, Token
from keelmark.team.roles import PUSH, ROLES, owner_name
from keelmark.team.upload import TOKEN_PREFIX, digest_of, token_id


def hash_of(secret: str) -> str:
    """It has 256 random bits, so a slow hash would add nothing."""
    return digest_of(secret.encode(errors="replace"))


def create_token(archive: Archive, by: str, role: str, owner: str = "", label: str = "") -> str:
    """Returns the token: `kmt_`, its id, `_`, and the secret part."""
    if role not in ROLES:
        raise KeelmarkError(f"there is no role {role!r}; use one of {', '.join(ROLES)}")
    if len(label) > 200:
        raise KeelmarkError("a label may have at most 200 characters")
    name = secrets.token_hex(6)
    token = f"{TOKEN_PREFIX}{name}_{secrets.token_hex(32)}"
    archive.record(by, "token", id=name, sha256=hash_of(token), role=role, owner=owner_name(owner), label=label)
    return token


def find_token(db: Transaction, name: str) -> Token:
    """By its id, or as the token itself."""
    token = db.get(Token, storable(token_id(name)))
    if token is None:
        raise NotFoundError("there is no such token; `keelmark team tokens` lists their ids")
    return token


def revoke_token(archive: Archive, by: str, name: str) -> Token:
    with archive.database.open() as db:
        token = find_token(db, name)
    if not token.revoked:
        archive.record(by, "revoke", id=token.id, role=token.role, owner=token.owner)
    return token


def bind_machine(archive: Archive, by: str, machine_name: str, token_name: str) -> Machine:
    """From now on only this token may push the machine. The sessions that the archive has keep their owners."""
    with archive.database.open() as db:
        token, machine = find_token(db, token_name), find_machine(db, machine_name)
    if token.revoked or PUSH not in ROLES[token.role]:
        raise KeelmarkError("that token cannot push; make one with `keelmark team token --role writer`")
    archive.record(by, "bind", machine=machine.id, token=token.id, owner=token.owner)
    return machine


def reassign(
    archive: Archive, by: str, owner: str, session: str = "", machine: str = "", was: str = "", dry_run: bool = False
) -> Json:
    """One session, or a machine's. With `was`, only those of that owner. Returns how many each owner loses."""
    if bool(session) == bool(machine):
        raise KeelmarkError("name either one session or one machine")
    owner = owner_name(owner)
    with archive.database.open() as db:
        tests = [Recorded.owner != owner, *([Recorded.owner == owner_name(was)] if was else [])]
        if session:
            found = find_session(db, None, session)
            machine, tests = found.machine, [*tests, Recorded.hash == found.hash]
        machine = find_machine(db, machine).id
        moving = dict(
            db.execute(select(Recorded.hash, Recorded.owner).where(Recorded.machine == machine, *tests)).all()
        )
    if not dry_run:
        record_owner(archive, by, machine, sorted(moving), owner)
    owners = list(moving.values())
    return {"owner": owner, "from": {each: owners.count(each) for each in sorted(set(owners))}, "dry_run": dry_run}
