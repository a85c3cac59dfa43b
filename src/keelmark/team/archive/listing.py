"""Answers about many sessions at once. A scope of None is all of them."""

from __future__ import annotations

import json

from sqlalchemy import ColumnElement, exists, func, or_, select

from keelmark.catalogue.catalogue import RISK_LEVELS, Filter, Page
from keelmark.catalogue.cataloguing import summary_of
from keelmark.catalogue.search import storable
from keelmark.events.event import Json
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.head import session_hash
from keelmark.team.archive.database import NotFoundError, Transaction
from keelmark.team.archive.owners import Scope
from keelmark.team.archive.tables import Finding, Hold, Listed, Machine, Recorded, Summary
from keelmark.verify.result import Result

MAX_FINDINGS = 1000


def _tests(db: Transaction, where: Filter) -> list[ColumnElement[bool]]:
    source, words, risk, integrity, since, until = (storable(each or "") for each in where)
    tests = [
        *([Listed.source == source] if source else []),
        *([Listed.risk >= RISK_LEVELS[risk]] if risk else []),
        *([Listed.integrity == integrity] if integrity else []),
        *([Listed.active >= since] if since else []),
        *([func.substr(Listed.started, 1, len(until)) <= until] if until else []),
    ]
    if words := words.casefold():
        place = func.strpos if db.get_bind().dialect.name == "postgresql" else func.instr
        named = select(Machine.id).where(place(func.lower(Machine.name), words) > 0)
        owners = select(Recorded.owner).distinct().subquery()
        people = db.scalars(select(owners.c.owner).where(place(owners.c.owner, words) > 0)).all()
        matches = [place(Listed.words, words) > 0]
        matches += [Listed.machine.in_(named)] if db.scalar(named.limit(1)) else []
        matches += [Listed.key.in_(select(Recorded.key).where(Recorded.owner.in_(people)))] if people else []
        tests.append(or_(*matches))
    return tests


def list_sessions(
    db: Transaction,
    within: Scope | None,
    where: Filter,
    order: str,
    descending: bool,
    offset: int,
    limit: int,
) -> Page:
    scope, narrowed = (within or Scope()).covers(Listed.key), _tests(db, where)
    ways = [each.desc() if descending else each for each in (getattr(Listed, order), Listed.active, Listed.key)]
    keys = db.scalars(select(Listed.key).where(scope, *narrowed).order_by(*ways).offset(offset).limit(limit)).all()
    sources = dict(db.execute(select(Listed.source, func.count()).where(scope).group_by(Listed.source)).all())
    if not narrowed:
        total = sum(sources.values())
    elif 0 < len(keys) < limit or not (keys or offset):
        total = offset + len(keys)
    else:
        total = db.scalar(select(func.count()).select_from(Listed).where(scope, *narrowed)) or 0
    query = (
        select(Listed, Recorded, Machine, Summary.summary, exists().where(Hold.session == Listed.key))
        .join(Recorded, Recorded.key == Listed.key)
        .join(Machine, Machine.id == Listed.machine)
        .outerjoin(Summary, Summary.key == Listed.key)
        .where(Listed.key.in_(keys))
    )
    rows = {row[0].key: json.dumps(_summary(*row)) for row in db.execute(query)}
    return Page([rows[key] for key in keys], total, sources)


def _summary(listed: Listed, session: Recorded, machine: Machine, summary: str | None, held: bool) -> Json:
    known = {name: getattr(listed, name) for name in ("source", "started", "active", "integrity")}
    notes = {
        "before a repair": session.superseded,
        "damaged on its machine": session.damage,
        "still arriving": session.stored < session.signed and session.wanted_from and not session.damage,
        "not indexed yet": not summary,
        "on hold": held,
    }
    labels = [machine.name, *filter(None, [session.owner]), *(note for note, holds in notes.items() if holds)]
    fields: Json = json.loads(summary) if summary else summary_of(Result()) | known | {"problem": None, "grade": "D1"}
    identity = {"id": json.loads(session.id), "key": session.key, "machine": machine.id, "owner": session.owner}
    return fields | identity | {"records": session.readable, "labels": labels}


def list_findings(db: Transaction, scope: Scope, kind: str) -> list[Json]:
    """Worst first, then newest."""
    query = select(Finding.session, Finding.body).where(Finding.kind == kind, scope.covers(Finding.session))
    found = db.execute(query.order_by(Finding.rank.desc(), Finding.time.desc()).limit(MAX_FINDINGS))
    return [json.loads(body) | {"session": key, "integrity": "intact"} for key, body in found]


def find_session(db: Transaction, scope: Scope | None, name: str) -> Recorded:
    """By its key in the archive or, if only one has it, by its id on its machine."""
    held = select(Recorded).where(Recorded.id != "", *(scope.tests() if scope else ()))
    found = db.scalars(held.where(Recorded.key == storable(name))).all()
    found = found or db.scalars(held.where(Recorded.hash == session_hash(name).hex()).limit(20)).all()
    if not found:
        raise NotFoundError("the archive has no such session; name one by its whole id, or by its key")
    if len(found) > 1:
        raise KeelmarkError(f"several sessions have that id; name one by its key: {', '.join(e.key for e in found)}")
    return found[0]


def find_machine(db: Transaction, name: str) -> Machine:
    """By its id or, if only one has it, by its name."""
    name = storable(name)
    found = db.scalars(select(Machine).where((Machine.id == name) | (Machine.name == name), ~Machine.is_ledger)).all()
    if len(found) != 1:
        raise NotFoundError(f"{len(found) or 'no'} machines go by that name; `keelmark team machines` lists their ids")
    return found[0]
