"""The list of a store's sessions, with their risk. A session is read again only when it has changed.

When nothing has, listing costs one look at each session's files, and imports no verifier or analysis.
"""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from keelmark.catalogue.database import Answer, is_in_memory, storable, with_index
from keelmark.folders import config_path
from keelmark.store.stamps import file_stamp, folder_stamp
from keelmark.store.store import Store
from keelmark.store.tracking import Track, untracked

RISK_LEVELS = {"low": 1, "medium": 30, "high": 70}  # The least score of each.
UNKNOWN_RANK = RISK_LEVELS["high"]  # The least `risk` of a session that was not all read, so that no filter hides it.
READ_AGAIN = "unread"  # The stamp of a session that could not be opened. The next reader may be able to.
ORDERS = ("active", "started", "risk", "calls", "name")

_SCHEMA = """
CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, stamp TEXT);
CREATE TABLE IF NOT EXISTS sessions (
    folder TEXT PRIMARY KEY, stamp TEXT, heads TEXT, hash TEXT, id TEXT, source TEXT, name TEXT, started TEXT,
    active TEXT, integrity TEXT, risk INTEGER, calls INTEGER, words TEXT
);
CREATE TABLE IF NOT EXISTS summaries (folder TEXT PRIMARY KEY, summary TEXT);  -- As `summary_of`, with `unread`.
CREATE INDEX IF NOT EXISTS sessions_by_source ON sessions (source);
CREATE INDEX IF NOT EXISTS sessions_by_id ON sessions (id);
CREATE TABLE IF NOT EXISTS findings (folder TEXT PRIMARY KEY, incidents TEXT, profile TEXT);
CREATE TABLE IF NOT EXISTS writes (link INTEGER, time TEXT, folder TEXT, PRIMARY KEY (link, folder)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS reads (link INTEGER, time TEXT, folder TEXT, PRIMARY KEY (link, folder)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS writes_by_folder ON writes (folder);
CREATE INDEX IF NOT EXISTS reads_by_folder ON reads (folder)
""" + "".join(
    # Each holds what most filters test, so that a page far down the list is found without reading the table.
    f";CREATE INDEX IF NOT EXISTS in_order_of_{name} ON sessions"
    f" ({name}, active, id, source, integrity, risk, started, folder)"
    for name in ORDERS
)


class Filter(NamedTuple):
    """Times are UTC in ISO 8601, or any start of that, such as "2027-01". `until` includes what it names."""

    source: str | None = None
    text: str | None = None  # In the id, the name or the project's folder, in any case.
    risk: str | None = None  # At least this level, or unknown.
    integrity: str | None = None  # "intact", or "damaged", which includes deleted sessions.
    since: str | None = None
    until: str | None = None

    def sql(self) -> tuple[str, list[Any]]:
        tests = {
            "source = ?": self.source,
            "instr(words, ?)": self.text and self.text.casefold(),
            "risk >= ?": self.risk and RISK_LEVELS[self.risk],
            "integrity = ?": self.integrity,
            "active >= ?": self.since,
            "started <= ?": self.until and f"{self.until}~",
        }
        used = {test: storable(value) if isinstance(value, str) else value for test, value in tests.items() if value}
        return " AND ".join(used) or "1", list(used.values())


class Page(NamedTuple):
    rows: list[str]  # Each session's summary, as JSON.
    total: int  # That match the filter.
    sources: dict[str, int]  # Of the whole store.

    @property
    def sessions(self) -> list[dict[str, Any]]:
        return list(json.loads(f"[{','.join(self.rows)}]"))


def find_sessions(
    store: Store,
    where: Filter = Filter(),  # noqa: B008
    *,
    order: str = "active",
    descending: bool = True,
    limit: int | None = None,
    offset: int = 0,
    track: Track = untracked,
    refresh: bool = True,
    partial: bool = True,
) -> Page:
    """Damaged and deleted sessions are listed as such. See `with_catalogue` for `refresh` and `partial`."""
    if not store.exists():
        return Page([], 0, {})
    test, values = where.sql()
    way = "DESC" if descending else "ASC"
    if order not in ORDERS:
        raise ValueError(f"sessions can be ordered by {', '.join(ORDERS)}")
    query = (
        "SELECT (SELECT summary FROM summaries WHERE summaries.folder = sessions.folder)"
        f" FROM sessions INDEXED BY in_order_of_{order} WHERE {test}"
        f" ORDER BY {order} {way}, active {way}, id {way} LIMIT ? OFFSET ?"
    )

    def page(index: sqlite3.Connection) -> Page:
        rows = [row for (row,) in index.execute(query, [*values, limit or -1, offset])]
        (total,) = index.execute(f"SELECT count(*) FROM sessions NOT INDEXED WHERE {test}", values).fetchone()
        return Page(rows, total, dict(index.execute("SELECT source, count(*) FROM sessions GROUP BY source")))

    return with_catalogue(store, page, track, refresh=refresh, partial=partial)


def unread_sessions(store: Store) -> list[dict[str, Any]]:
    """The summaries of those that could not be read in full, as of the last question that was asked."""
    query = "SELECT summary FROM sessions JOIN summaries USING (folder) WHERE risk >= ? ORDER BY active DESC, id"
    rows = with_catalogue(store, lambda index: index.execute(query, [UNKNOWN_RANK]).fetchall(), refresh=False)
    return [summary for (row,) in rows if (summary := json.loads(row))["unread"]]


def level_of(score: int) -> str:
    return next((level for level, least in reversed(RISK_LEVELS.items()) if score >= least), "none")


def risk_text(score: int, *, is_known: bool) -> str:
    known = f"{level_of(score)} {score}" if score else ""
    return known if is_known else f"unknown, at least {known}" if score else "unknown"


def rank_of(summary: dict[str, Any]) -> int:
    """What a list sorts and filters risk by. One that is unknown comes straight after those known to be high."""
    score: int = summary["risk"]
    return score + 1 if score >= RISK_LEVELS["high"] else UNKNOWN_RANK if summary["unread"] else score


def list_sessions(store: Store, track: Track = untracked) -> list[dict[str, Any]]:
    """All of them, most recently active first."""
    return find_sessions(store, track=track).sessions


def all_incidents(store: Store, track: Track = untracked) -> list[dict[str, Any]]:
    """Every session's incidents, as `Incident.to_json` gives them, with `integrity`. Worst first, then newest."""
    query = "SELECT incidents, integrity FROM findings JOIN sessions USING (folder) WHERE incidents != '[]'"
    found = [each | {"integrity": integrity} for some, integrity in _parsed(store, query, track) for each in some]
    return sorted(found, key=lambda incident: (RISK_LEVELS[incident["severity"]], incident["time"]), reverse=True)


def all_profiles(store: Store, track: Track = untracked) -> list[tuple[str, dict[str, Any]]]:
    """What `find_anomalies` takes."""
    query = "SELECT profile, id FROM findings JOIN sessions USING (folder) ORDER BY started, id"
    return [(session, profile) for profile, session in _parsed(store, query, track)]


def _parsed(store: Store, query: str, track: Track) -> list[tuple[Any, str]]:
    """The query gives JSON, and some text beside it."""
    store.require()
    return with_catalogue(store, lambda index: [(json.loads(row[0]), row[1]) for row in index.execute(query)], track)


def with_catalogue(
    store: Store,
    ask: Callable[[sqlite3.Connection], Answer],
    track: Track = untracked,
    *,
    skip: str = "",
    refresh: bool = True,
    partial: bool = False,
) -> Answer:
    """Asks the index, once it is up to date for all sessions but the one in the folder `skip`.

    `refresh=False` takes it as it stands, if it is whole: an erasure deletes it. With `partial`, even if it is not.
    """

    def work(index: sqlite3.Connection) -> Answer:
        if refresh or not _may_stand(store, index, partial):
            _refresh(store, index, track, skip, may_hand_over=not is_in_memory(index))
        return ask(index)

    return with_index(store, "catalogue", _SCHEMA, work, keep=True)


def _may_stand(store: Store, index: sqlite3.Connection, partial: bool) -> bool:
    state = dict(index.execute("SELECT * FROM state"))
    if is_in_memory(index):  # No erasure can delete it, but each one adds to the log.
        return state.get("log") == _log_stamp(store)
    return bool(state) or partial


def _refresh(store: Store, index: sqlite3.Connection, track: Track, skip: str, *, may_hand_over: bool) -> None:
    now = {"log": _log_stamp(store), "settings": _config_stamp("masking.toml", "flags.toml")}
    now["trust"] = _config_stamp("trust.policy", "roots")
    stamps = session_stamps(store)
    known = dict(index.execute("SELECT folder, stamp FROM sessions WHERE stamp NOT NULL"))
    if skip and skip in stamps:
        known[skip] = stamps[skip]
    if (now == dict(index.execute("SELECT * FROM state")) and known == stamps) or list(stamps) == [skip]:
        return
    if may_hand_over and threading.active_count() > 1:
        from keelmark.catalogue.background import catalogue_apart, is_much

        if is_much(store, unread := [name for name in stamps if stamps[name] != known.get(name)]):
            catalogue_apart(store, unread, track)
            _refresh(store, index, track, skip, may_hand_over=False)
            return
    from keelmark.catalogue.cataloguing import update_catalogue

    update_catalogue(store, index, stamps, now, skip, track)


def session_stamps(store: Store) -> dict[str, str]:
    """By folder name. A stamp differs whenever the session's records could."""
    sessions, stamps = f"{store.path}/sessions", {}
    for name in store.folder_names():
        try:
            stamps[name] = folder_stamp(f"{sessions}/{name}")
        except (NotADirectoryError, FileNotFoundError):
            continue
        except OSError as error:  # The check will say what is wrong with it.
            stamps[name] = str(error.errno)
    return stamps


def _log_stamp(store: Store) -> str:
    names = ("vkey", "heads", "checkpoint", "handover", "anchors")
    origins = sorted(filter(str.isdecimal, os.listdir(store.path / "log"))) if (store.path / "log").is_dir() else []
    stamps = [origin + file_stamp(f"{store.path}/log/{origin}/{name}") for origin in origins for name in names]
    policy = store.policy_ledger().folder
    return "".join(stamps) + (folder_stamp(str(policy)) if policy.is_dir() else "")


def _config_stamp(*names: str) -> str:
    return "".join(file_stamp(config_path(name)) for name in names)
