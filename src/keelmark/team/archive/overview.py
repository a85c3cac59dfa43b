"""The archive's machines, people, alerts and tokens, as plain JSON for the API, the UI and the command line."""

from __future__ import annotations

from sqlalchemy import column, func, select, table
from sqlalchemy.orm import aliased

from keelmark.catalogue.tables import storable
from keelmark.events.event import Json
from keelmark.store.erasure.policy import parse_period, time_ago
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.database import NotFoundError
from keelmark.team.archive.tables import Log, Machine, Person, RaisedAlert, Recorded, TableRow, Token

MAX_ALERTS = 1000


def _fields(row: TableRow, *names: str) -> Json:
    return {name: getattr(row, name) for name in names}


def quiet_since(archive: Archive) -> str:
    period = parse_period(archive.settings.quiet_after)
    return time_ago(period) if period else ""


def list_machines(archive: Archive, owner: str | None = None) -> list[Json]:
    """Those with alerts come first, and then those that have gone quiet. One whose token was revoked is retired."""
    alerts = (
        select(RaisedAlert.machine, func.count().label("open"))
        .where(RaisedAlert.dismissed == "")
        .group_by(RaisedAlert.machine)
        .subquery()
    )
    names = ("id", "name", "owner", "token", "sessions", "records", "last_push")
    earlier = aliased(Log)
    query = (
        select(*(getattr(Machine, name) for name in names), Log.vkey, earlier.machine, Token.revoked, alerts.c.open)
        .join(Log, Log.origin == Machine.origin)
        .outerjoin(earlier, earlier.origin == Machine.follows)
        .outerjoin(Token, Token.id == Machine.token)
        .outerjoin(alerts, alerts.c.machine == Machine.id)
        .where(~Machine.is_ledger, *([] if owner is None else [Machine.owner == owner, Machine.owner != ""]))
    )
    cutoff, machines = quiet_since(archive), []
    with archive.database.open() as db:
        for *values, key, follows, revoked, count in db.execute(query):
            state = "retired" if revoked else "quiet" if values[-1] < cutoff else "active"
            machines.append(dict(zip(names, values), key=key, follows=follows or "", state=state, alerts=count or 0))
    return sorted(machines, key=lambda each: (not each["alerts"], each["state"] != "quiet", each["name"], each["id"]))


def list_people(archive: Archive) -> list[Json]:
    """Whoever has signed in, or owns a machine or a session."""
    blank = {"subject": "", "role": "", "machines": 0, "sessions": 0, "last_push": ""}
    machines = select(Machine.owner, func.count().label("machines"), func.max(Machine.last_push).label("last_push"))
    listed = table("listing", column("key"))
    sessions = select(Recorded.owner, func.count().label("sessions")).join(listed, listed.c.key == Recorded.key)
    with archive.database.open() as db:
        people = {each.name: blank | _fields(each, "name", "subject", "role") for each in db.scalars(select(Person))}
        for row in (*db.execute(machines.group_by(Machine.owner)), *db.execute(sessions.group_by(Recorded.owner))):
            counts = row._asdict()
            if name := counts.pop("owner"):
                people[name] = people.get(name, blank) | {"name": name} | counts
    return [people[name] for name in sorted(people)]


def sign_out_person(archive: Archive, by: str, subject: str) -> None:
    with archive.database.open() as db:
        if db.get(Person, storable(subject)) is None:
            raise NotFoundError("nobody has signed in with that subject; /api/people lists them")
    archive.record(by, "sign-out", subject=subject)


def list_alerts(archive: Archive) -> list[Json]:
    """Open ones first, and then the newest."""
    query = select(RaisedAlert, Machine.name).outerjoin(Machine, Machine.id == RaisedAlert.machine)
    names = ("id", "time", "kind", "severity", "machine", "reason", "evidence", "dismissed")
    with archive.database.open() as db:
        found = db.execute(query.order_by(RaisedAlert.dismissed != "", RaisedAlert.time.desc()).limit(MAX_ALERTS))
        return [_fields(alert, *names) | {"machine_name": name or ""} for alert, name in found]


def dismiss_alert(archive: Archive, by: str, alert_id: str) -> None:
    with archive.database.open() as db:
        if db.get(RaisedAlert, storable(alert_id)) is None:
            raise NotFoundError("there is no such alert; `keelmark team alerts` lists their ids")
    archive.record(by, "dismiss", id=alert_id)


def list_tokens(archive: Archive) -> list[Json]:
    with archive.database.open() as db:
        tokens = db.scalars(select(Token).order_by(Token.created.desc()))
        return [_fields(token, "id", "role", "owner", "label", "created", "revoked") for token in tokens]
