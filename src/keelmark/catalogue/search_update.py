"""Brings the search index in line with the sessions that have changed."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from keelmark.catalogue.catalogue import READ_AGAIN
from keelmark.catalogue.phrases import MARKS, unread_text
from keelmark.catalogue.search import Changes, storable, symbol_tags, tag, tokenisable
from keelmark.catalogue.times import microseconds_of
from keelmark.events.bookkeeping import OWN_SOURCE
from keelmark.events.event import Event, text_field
from keelmark.proof.errors import KeelmarkError, explain
from keelmark.session.evidence import Evidence, StoredSession
from keelmark.session.unread import unopened
from keelmark.store.store import Session, Store
from keelmark.store.tracking import Track
from keelmark.store.workers import Outcome, shared_map

_NOT_CONTENT = frozenset({"tool", "type", "role", "usage", "reply_id", "agent", "permission", *MARKS})
_BLOB = re.compile(r"(?:data:[\w/+.-]+;base64,)?[A-Za-z0-9+/]{2000,}+=*")  # An image or the like.
_EVENTS_PER_COMMIT = 50_000
MIN_SHARED_RECORDS = 5000  # Fewer do not repay starting other processes.

_tag = lru_cache(4096)(tag)


class SearchRow(NamedTuple):
    seq: int
    kind: str
    tool: str
    text: str


def map_parts(work: Callable[[str], Outcome], store: Store, behind: dict[str, Changes], track: Track) -> list[Outcome]:
    """Runs `work` for each part that is behind; on every core, if there is much to read."""
    folders = (folder for changes in behind.values() for folder, stamp in changes.items() if stamp)
    records = sum(_size(store.session_in(folder)) for folder in folders)
    names = list(behind)
    outcomes = shared_map(work, names, 1) if records >= MIN_SHARED_RECORDS else map(work, names)
    return [outcome for _, outcome in zip(track(names, "Indexing"), outcomes, strict=True)]


def _size(session: Session) -> int:
    with suppress(OSError):  # Reading it will say what is wrong.
        return session.size()
    return 0


def update_part(index: sqlite3.Connection, store: Store, stamps: Changes) -> None:
    """Work that was committed survives an interruption."""
    index.execute("PRAGMA cache_size = -32000")
    uncommitted, has_hidden = 0, False
    for folder in sorted(stamps):
        evidence, stamp = StoredSession(store.session_in(folder)), stamps[folder]
        source, rows, problem = "", list[tuple[int, SearchRow]](), ""
        try:
            if stamp:
                rows = searchable_rows(evidence, events := evidence.events())
                source = evidence.source or OWN_SOURCE
                problem = unread_text([each.to_json() for each in evidence.unread(events)])
        except (KeelmarkError, OSError) as error:
            stamp, problem = READ_AGAIN, unopened(explain(error)).text
        fields = (folder, stamp, storable(evidence.id), source, storable(problem))
        # A write comes first, so that two searches at once take turns from here on.
        index.execute("INSERT OR IGNORE INTO sessions VALUES (NULL, ?, ?, ?, ?, ?)", fields)
        query = "SELECT number, id, source, stamp FROM sessions WHERE folder = ?"
        number, *old = index.execute(query, (folder,)).fetchone()
        if _replace_rows(index, number, rows, (old[0], old[1]), (fields[2], source)):
            has_hidden |= old[2].partition("\n")[0] != (stamp or "").partition("\n")[0]
        index.execute("DELETE FROM sessions WHERE number = ?", (number,))
        if stamp:
            index.execute("INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?)", (number, *fields))
        if (uncommitted := uncommitted + len(rows)) >= _EVENTS_PER_COMMIT and not has_hidden:
            index.commit()
            uncommitted = 0
    if has_hidden:  # FTS5 keeps deleted words until it merges, and one of them may be a secret that is known only now.
        index.execute("INSERT INTO words (words) VALUES ('optimize')")
    index.commit()


def _replace_rows(
    index: sqlite3.Connection,
    number: int,
    rows: list[tuple[int, SearchRow]],
    old: tuple[str, str],
    new: tuple[str, str],
) -> bool:
    """Only what differs is indexed again. `old` and `new` are the session's id and source. True if any row went."""
    waiting = {row: when for when, row in rows}
    stale = []
    for key, *fields in index.execute("SELECT id, seq, kind, tool, text FROM events WHERE session = ?", (number,)):
        row = SearchRow(*fields)
        if old == new and 0 <= key - waiting.get(row, key + 1) < 1_000_000:
            del waiting[row]
        else:
            stale.append((key, _words(row, *old)))
    index.executemany("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", stale)
    index.executemany("DELETE FROM events WHERE id = ?", [(key,) for key, _ in stale])
    added, key = [], -1
    for row, when in sorted(waiting.items(), key=lambda item: item[1]):
        key = max(key + 1, when)
        while not index.execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?)", (key, number, *row)).rowcount:
            key += 1  # Another event has that microsecond.
        added.append((key, row))
    index.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", ((key, _words(row, *new)) for key, row in added))
    return bool(stale)


def _words(row: SearchRow, session: str, source: str) -> str:
    tags = f"{_tag('source', source)} {_tag('tool', row.tool)} {_tag('kind', row.kind)} {_tag('session', session)}"
    return f"{tags} {symbol_tags(row.text)} {tokenisable(row.text)}"


def searchable_rows(evidence: Evidence, events: list[Event]) -> list[tuple[int, SearchRow]]:
    """`events` are masked."""
    files = _side_files(evidence) if any(each.data.get("type") == "file" for each in events) else {}
    rows = []
    for event in events:
        tool = storable(text_field(event.data, "tool"))
        text = files.get(event.seq) or " ".join([tool] * (event.kind == "tool.call") + list(_content(event)))
        if text := storable(" ".join(text.split())):
            rows.append((microseconds_of(event.time), SearchRow(event.seq, event.kind, tool, text)))
    return rows


def _side_files(evidence: Evidence) -> dict[int, str]:
    """Large output that the agent kept in a file of its own. No event holds its text."""
    texts = {}
    for record in evidence.records() if not evidence.damage else ():
        if record.kind == "file" and not record.withheld:
            record.parse_body()
            if record.form != "base64":
                texts[record.seq] = record.payload().decode(errors="replace")
    return texts


def _content(event: Event) -> Iterator[str]:
    data = event.data
    if "bookkeeping" in data or "copy_of" in data or data.get("type") == "withheld":
        return
    for name in sorted(data.keys() - _NOT_CONTENT, key=lambda name: (name not in ("text", "input", "output"), name)):
        if not isinstance(data[name], bool):
            yield from _leaves(data[name])


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            if name != "type":
                yield from [f"{name}:"] * (name != "text")
                yield from _leaves(each)
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    elif value is not None and not _BLOB.fullmatch(text := str(value)):
        yield text
