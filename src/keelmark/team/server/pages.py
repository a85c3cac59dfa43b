"""The pages that the archive adds to the replay UI. Each is a list in JSON, and a table that words it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

from keelmark.events.event import Json
from keelmark.store.erasure.policy import format_period
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.intake import store_ledger
from keelmark.team.archive.ledger import details, latest_entries
from keelmark.team.archive.management import list_alerts, list_machines, list_people, list_tokens
from keelmark.team.archive.retention import load_policy
from keelmark.team.roles import ADMINISTER, READ, READ_ALL
from keelmark.team.server.access import Caller
from keelmark.web.backend import Cell, Table

MAX_LEDGER_ENTRIES = 500


class TeamPage(NamedTuple):
    permission: str
    items: Callable[[Archive, Caller], list[Json]]
    columns: tuple[str, ...]
    row: Callable[[Json], list[Cell]]
    intro: Callable[[Archive], str]
    action: Callable[[Json], Cell | None] | None = None  # A button, for admins.

    def table(self, name: str, archive: Archive, caller: Caller) -> Table:
        action = self.action if caller.may(ADMINISTER) else None
        items = self.items(archive, caller)
        rows = [self.row(item) + ([action(item) or Cell("")] if action else []) for item in items]
        return Table(name.title(), [*self.columns, *([""] if action else [])], rows, self.intro(archive))


def _time(text: str) -> Cell:
    return Cell(text, time=bool(text))


def _sessions_link(text: str, **filters: str) -> Cell:
    return Cell(text, href=f"#/sessions?{urlencode(filters)}")


def _machine(item: Json) -> list[Cell]:
    state = Cell(item["state"], "good" if item["state"] == "active" else "warn" if item["state"] == "quiet" else "")
    alerts = Cell(str(item["alerts"]), "bad") if item["alerts"] else Cell("")
    counts = [Cell(f"{item[name]:,}") for name in ("sessions", "records")]
    return [
        _sessions_link(item["name"], machine=item["id"]),
        Cell(item["owner"]),
        state,
        _time(item["last_push"]),
        alerts,
        *counts,
        Cell(item["key"]),
        Cell(item["follows"][:12]),
    ]


def _person(item: Json) -> list[Cell]:
    role = item["role"] or ("none" if item["subject"] else "has not signed in")
    counts = [Cell(f"{item[name]:,}") for name in ("machines", "sessions")]
    return [_sessions_link(item["name"], owner=item["name"]), Cell(role), *counts, _time(item["last_push"])]


def _alert(item: Json) -> list[Cell]:
    state = (
        Cell("dismissed")
        if item["dismissed"]
        else Cell(item["severity"], "bad" if item["severity"] == "high" else "warn")
    )
    return [_time(item["time"]), state, Cell(item["kind"]), Cell(item["machine_name"]), Cell(item["reason"])]


def _hold(item: Json) -> list[Cell]:
    session = Cell(item["session"] or "every session", session=item["session"] or "")
    return [Cell(item["id"]), _time(item["since"]), session, Cell(item["by"]), Cell(item["reason"])]


def _entry(item: Json) -> list[Cell]:
    session = item.get("session") or ""
    return [
        _time(item["time"]),
        Cell(item["by"]),
        Cell(item["kind"]),
        Cell(session[:12], session=session),
        Cell(details(item)),
    ]


def _token(item: Json) -> list[Cell]:
    texts = [Cell(item[name]) for name in ("id", "role", "owner", "label")]
    return [*texts, _time(item["created"]), _time(item["revoked"])]


def _button(text: str, path: str, **parameters: str) -> Cell:
    return Cell(text, post=f"/api/{path}?{urlencode(parameters)}")


def _recent_entries(archive: Archive, caller: Caller) -> list[Json]:
    store_ledger(archive)
    return latest_entries(archive, MAX_LEDGER_ENTRIES)


def _retention(archive: Archive) -> str:
    policy = load_policy(archive)
    return f"Retention: minimum {format_period(policy.minimum)}, maximum {format_period(policy.maximum)}."


PAGES = {
    "machines": TeamPage(
        READ,
        lambda archive, caller: list_machines(archive, None if caller.may(READ_ALL) else caller.owner),
        ("Machine", "Owner", "State", "Last push", "Alerts", "Sessions", "Records", "Key", "Follows"),
        _machine,
        lambda archive: f"A machine is quiet after {archive.settings.quiet_after} without a push.",
    ),
    "people": TeamPage(
        READ_ALL,
        lambda archive, caller: list_people(archive),
        ("Person", "Role", "Machines", "Sessions", "Last push"),
        _person,
        lambda archive: "A role follows from the groups that the person had when they last signed in.",
        lambda item: _button("Sign out", "people/sign-out", subject=item["subject"]) if item["subject"] else None,
    ),
    "alerts": TeamPage(
        READ_ALL,
        lambda archive, caller: list_alerts(archive),
        ("Time", "Severity", "Kind", "Machine", "What happened"),
        _alert,
        lambda archive: "Pushes that were refused, repairs, and changes to the storage that the archive did not make.",
        lambda item: None if item["dismissed"] else _button("Dismiss", "alerts/dismiss", id=item["id"]),
    ),
    "holds": TeamPage(
        READ_ALL,
        lambda archive, caller: load_policy(archive).holds,
        ("Id", "Since", "Session", "By", "Reason"),
        _hold,
        _retention,
    ),
    "ledger": TeamPage(
        READ_ALL,
        _recent_entries,
        ("Time", "Who", "What", "Session", "Details"),
        _entry,
        lambda archive: f"The last {MAX_LEDGER_ENTRIES} views, exports and changes. `keelmark team ledger` gives all.",
    ),
    "tokens": TeamPage(
        ADMINISTER,
        lambda archive, caller: list_tokens(archive),
        ("Id", "Role", "Owner", "Label", "Created", "Revoked"),
        _token,
        lambda archive: "`keelmark team token` makes one. The archive keeps only its hash.",
        lambda item: None if item["revoked"] else _button("Revoke", "tokens/revoke", id=item["id"]),
    ),
}
