"""Full-text search over every session's events. The index holds only masked text.

A hit's row id is its time in microseconds, so the newest come first without sorting, and a period is a range.
The sessions are spread over several files, which can be built side by side and thrown away one at a time.
"""

from __future__ import annotations

import re
import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

from keelmark.catalogue.catalogue import session_stamps
from keelmark.catalogue.database import Answer, with_index
from keelmark.masking.settings import settings_stamp
from keelmark.proof.line import format_time
from keelmark.store.secrets.memory import known_secrets
from keelmark.store.store import INDEX_FOLDER, Store, search_part
from keelmark.store.tracking import Track, untracked

SNIPPET_CHARS = 160
MAX_INDEXED_TERMS = 32  # The rest of a longer query is checked against the text.
MIN_PREFIX_CHARS = 3

_SCHEMA = """
CREATE TABLE IF NOT EXISTS sessions (
    number INTEGER PRIMARY KEY, folder TEXT UNIQUE, stamp TEXT, id TEXT, source TEXT, unread TEXT);
CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, session INT, seq INT, kind TEXT, tool TEXT, text TEXT);
CREATE INDEX IF NOT EXISTS events_by_session ON events (session);
-- Each event's words, the tags of its filters, and those of its symbols.
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
    text, content='', columnsize=0, tokenize='unicode61 remove_diacritics 0')
"""
# Scripts that put no spaces between words: Thai to Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_SYMBOLS = re.compile(r"[^\w\s](?:[^\w\s]|(?<![!-~]))[^\w\s]*")  # Any run but a lone ASCII mark.

Changes = dict[str, str | None]  # By session's folder: its new stamp, or None if it is gone.


class Filters(NamedTuple):
    """Within one filter, any of its values will do. Times are in microseconds since 1970."""

    sources: Sequence[str] = ()
    tools: Sequence[str] = ()
    kinds: Sequence[str] = ()
    sessions: Sequence[str] = ()
    since: int = 0
    until: int = 1 << 62

    def may_take(self, session: str, source: str) -> bool:
        """A session that cannot be read may have no `source`."""
        is_of_source = not (source and self.sources) or source.casefold() in map(str.casefold, self.sources)
        return is_of_source and (not self.sessions or session in self.sessions)


class Hit(NamedTuple):
    session: str
    source: str
    seq: int
    time: str
    kind: str
    tool: str
    snippet: str


class Found(NamedTuple):
    hits: list[Hit]
    has_more: bool
    problems: dict[str, str]  # By session id: what of it could not be searched.


_Some = tuple[list[Hit], list[tuple[str, str]]]  # What one part gives: hits, and sessions with their problems.


def storable(text: str) -> str:
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode().replace("\0", " "))


def tokenisable(text: str) -> str:
    """Words are runs of letters and digits, except that each character of an unspaced script is one."""
    return text if text.isascii() else re.sub(_UNSPACED, r" \g<0> ", text.casefold())


def tag(name: str, value: str) -> str:
    """A word that stands for a filter's value, so that the index applies the filter."""
    return "0tag" + sha256(f"{name} {value.casefold()}".encode(errors="replace")).hexdigest()[:12]


def parse_terms(text: str) -> list[str]:
    found = re.findall(r'(?<!\S)"([^"]+)"(?!\S)|(\S+)', storable(text))
    return [term for phrase, word in found if (term := " ".join((phrase or word).split()))]


def symbol_tags(text: str) -> str:
    """Words that stand for its pairs of punctuation marks and its other symbols, which FTS5 would drop."""
    return " ".join(map(_tags_of_run, dict.fromkeys(_SYMBOLS.findall(text.casefold()))))


@lru_cache(4096)
def _tags_of_run(run: str) -> str:
    parts = {run[at : at + 2] for at in range(len(run) - 1)} | {char for char in run if not char.isascii()}
    return " ".join(f"0sym{part.encode(errors='replace').hex()}" for part in sorted(parts))


def search(store: Store, text: str, filters: Filters, limit: int | None = None, track: Track = untracked) -> Found:
    """Events that hold every word or "quoted phrase" of `text`, in any case, newest first."""
    store.require()
    stamps = session_stamps(store)  # Before the secrets, so that a session that grows meanwhile is read again.
    with known_secrets(store) as known:
        return _search(store, _by_part(store, stamps, known.marks()), parse_terms(text), filters, limit, track)


def _search(
    store: Store, stamps: dict[str, dict[str, str]], terms: list[str], filters: Filters, limit: int | None, track: Track
) -> Found:
    def look_in(part: sqlite3.Connection) -> _Some:
        problems = part.execute("SELECT id, source, unread FROM sessions WHERE unread != ''")
        wanted = [(session, problem) for session, source, problem in problems if filters.may_take(session, source)]
        return list(islice(_hits(part, terms, filters), limit and limit + 1)), wanted

    def look_unless_behind(name: str) -> Changes | _Some:
        return _with_part(store, name, lambda part: _changes_in(part, stamps[name]) or look_in(part))

    first = {name: look_unless_behind(name) for name in sorted(stamps)}
    found = [each for each in first.values() if isinstance(each, tuple)]
    if behind := {name: each for name, each in first.items() if isinstance(each, dict)}:
        from keelmark.catalogue.search_update import map_parts, update_part  # Most searches need to read no session.

        def update_and_look(name: str) -> _Some:
            def work(part: sqlite3.Connection) -> _Some:
                update_part(part, store, _changes_in(part, stamps[name]))
                return look_in(part)

            return _with_part(store, name, work)

        found += map_parts(update_and_look, store, behind, track)
    hits = sorted((hit for some, _ in found for hit in some), key=lambda hit: (hit.time, hit.session), reverse=True)
    return Found(hits[:limit], len(hits) > (limit or len(hits)), dict(each for _, some in found for each in some))


def _with_part(store: Store, name: str, work: Callable[[sqlite3.Connection], Answer]) -> Answer:
    def checking_rows(part: sqlite3.Connection) -> Answer:
        part.row_factory = _sound_row
        return work(part)

    return with_index(store, name, _SCHEMA, checking_rows)


def _sound_row(_cursor: sqlite3.Cursor, row: tuple[object, ...]) -> tuple[object, ...]:
    """One flipped bit turns text into bytes, and SQLite does not notice."""
    if not all(isinstance(value, (int, str)) for value in row):
        raise sqlite3.DatabaseError("a value has the wrong type")
    return row


def _by_part(store: Store, sessions: dict[str, str], secrets: dict[str, str]) -> dict[str, dict[str, str]]:
    """By part and by session's folder: text that differs whenever the session must be read again.

    What decides its masking comes first, up to a line break.
    """
    stamps: dict[str, dict[str, str]] = defaultdict(dict)
    for path in (store.path / INDEX_FOLDER).glob("search-[0-9][0-9].sqlite"):  # All of its sessions may be gone.
        stamps[path.stem] = {}
    settings = settings_stamp()
    for folder, stamp in sessions.items():
        stamps[search_part(folder)][folder] = f"{settings} {secrets.get(folder, '')}\n{stamp}"
    return stamps


def _changes_in(part: sqlite3.Connection, stamps: dict[str, str]) -> Changes:
    known = dict(part.execute("SELECT folder, stamp FROM sessions"))
    return {folder: stamps.get(folder) for folder in known | stamps if known.get(folder) != stamps.get(folder)}


def _match_expression(terms: list[str], filters: Filters) -> str:
    """Only quoted words reach FTS5, so nothing that was typed is taken for its syntax."""
    parts = []
    for term in terms[:MAX_INDEXED_TERMS]:
        if words := re.findall(r"[^\W_]+", spaced := tokenisable(term)):
            is_open = len(words[-1]) >= MIN_PREFIX_CHARS and spaced.endswith(words[-1])
            parts.append('"' + spaced.replace('"', " ") + ('"*' if is_open else '"'))
        else:
            parts += [f'"{each}"' for each in symbol_tags(term).split()[:MAX_INDEXED_TERMS]]
    for name, values in zip(("source", "tool", "kind", "session"), filters[:4]):
        if isinstance(values, Sequence) and values:
            parts.append("(" + " OR ".join(f'"{tag(name, value)}"' for value in values) + ")")
    return " AND ".join(parts)


def _hits(index: sqlite3.Connection, terms: list[str], filters: Filters) -> Iterator[Hit]:
    columns = "s.id, s.source, e.seq, e.id, e.kind, e.tool, e.text"
    if expression := _match_expression(terms, filters):
        tables, key = "words CROSS JOIN events e ON e.id = words.rowid", "words.rowid"
        condition = "words MATCH ?"
    else:  # Only lone marks, which are too common to index.
        tables, key, condition = "events e", "e.id", "instr(e.text, ?)"
        expression = max((part for term in terms for part in term.split()), key=len, default="")
    query = (
        f"SELECT {columns} FROM {tables} CROSS JOIN sessions s ON s.number = e.session"
        f" WHERE {condition} AND {key} >= ? AND {key} < ? ORDER BY {key} DESC"
    )
    wanted = [term.casefold() for term in terms]
    for session, source, seq, when, kind, tool, text in index.execute(
        query, (expression, filters.since, filters.until)
    ):
        folded = text.casefold()
        if all(term in folded for term in wanted):  # The index knows nothing of punctuation.
            at = folded.find(wanted[0]) if wanted else 0
            yield Hit(session, source, seq, format_time(when * 1000), kind, tool, snippet(text, at))


def snippet(text: str, at: int) -> str:
    start = at - SNIPPET_CHARS // 4 if at > SNIPPET_CHARS // 3 else 0
    end = start + SNIPPET_CHARS
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
