"""Full-text search over every session's events: FTS5 in SQLite, and a GIN index in PostgreSQL.

Both only narrow the search down, by the same words. Each hit is then checked against its text, as in a store.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import Select, column, delete, insert, select, table, text

from keelmark.catalogue.search import MAX_INDEXED_TERMS, MIN_PREFIX_CHARS, Found, Hit, parse_terms, snippet, tokenisable
from keelmark.catalogue.search_update import SearchRow
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.line import format_time
from keelmark.team.archive.database import Transaction, in_batches
from keelmark.team.archive.owners import Scope
from keelmark.team.archive.tables import Event, Listed

MAX_WORD_CHARS = 40  # A longer one is indexed by its start.
MAX_WORDS = 5000  # In one row. PostgreSQL limits a row's words to 1 MB, so a longer text takes several rows.
MAX_CANDIDATES = 20_000
COMMON = 500  # A word is, if more events than this have it.
_WORDS = table("event_words", column("rowid"), column("words"))
_BATCH = 200


def _is_postgres(db: Transaction) -> bool:
    return db.get_bind().dialect.name == "postgresql"


def _words(content: str) -> list[str]:
    return [word[:MAX_WORD_CHARS] for word in re.findall(r"[^\W_]+", tokenisable(content).casefold())]


def _pieces(content: str) -> Iterator[str]:
    """They overlap, so that a phrase across a cut is in one of them."""
    size = MAX_WORDS * 2  # Characters.
    return (content[at : at + size + 500] for at in range(0, max(1, len(content) - 500), size))


def compare_events(
    db: Transaction, key: str, rows: Sequence[tuple[int, SearchRow]], period: int | None
) -> tuple[list[int], list[tuple[SearchRow, int]]]:
    """The ids of the session's events that are no longer among `rows`, and the rows, with their times, that are new."""
    rows = [each for each in rows if each[0] >= _cutoff(period)] if period else rows
    wanted = {SearchRow(*row[:3], piece): when for when, row in rows for piece in _pieces(row.text)}
    held = select(Event.id, Event.seq, Event.kind, Event.tool, Event.text).where(Event.session == key)
    stale = [row.id for row in db.connection().execute(held) if wanted.pop(SearchRow(*row[1:]), None) is None]
    return stale, list(wanted.items())


def with_words(key: str, machine: str, rows: Sequence[tuple[SearchRow, int]]) -> list[tuple[dict[str, Any], str]]:
    """The machine is a word too, so that the index applies it."""
    return [
        (row._asdict() | {"session": key, "time": when}, " ".join({f"0on{machine}", *_words(row.text)}))
        for row, when in rows
    ]


def add_events(db: Transaction, events: Sequence[tuple[dict[str, Any], str]]) -> None:
    # They come back in any order. To keep it, SQLite would have to take them one by one.
    made = db.connection().execute(insert(Event).returning(Event.id, Event.session, Event.text), [e for e, _ in events])
    words_of = {(row["session"], row["text"]): words for row, words in events}
    value = "array_to_tsvector(string_to_array(:words, ' '))" if _is_postgres(db) else ":words"
    words = [{"id": number, "words": words_of[key, content]} for number, key, content in made.all()]
    db.connection().execute(text(f"INSERT INTO event_words (rowid, words) VALUES (:id, {value})"), words)


def forget_events(db: Transaction, key: str, only: Sequence[int] | None = None) -> None:
    """SQLite may since have given an id in `only` to another session's event."""
    own = select(Event.id).where(Event.session == key)
    for query in [own] if only is None else (own.where(Event.id.in_(some)) for some in in_batches(only)):
        _delete(db, db.scalars(query).all())


def _cutoff(seconds: int) -> int:
    return int((time.time() - seconds) * 1e6)


def forget_old_events(db: Transaction, seconds: int) -> bool:
    """Some of them, to keep the transaction short. False once there are none."""
    old = select(Event.id).where(Event.time < _cutoff(seconds))
    _delete(db, numbers := db.scalars(old.limit(2000)).all())
    return bool(numbers)


def _delete(db: Transaction, numbers: Sequence[int]) -> None:
    for some in in_batches(numbers):
        db.execute(delete(_WORDS).where(_WORDS.c.rowid.in_(some)))
        db.execute(delete(Event).where(Event.id.in_(some)))


def search_events(db: Transaction, query: str, limit: int, scope: Scope) -> Found:
    """Events that hold every word or "quoted phrase", the latest to arrive first.

    Matching a word by its start reads all that the index has for it, so that is avoided for common words.
    """
    terms, machines = parse_terms(query), scope.machines(db)
    if not terms or machines == []:
        return Found([], False, {})
    words: dict[str, bool] = {}  # Each with whether it may be the start of a longer one.
    for term in terms:
        found = _words(term)
        words |= dict.fromkeys(found, False)
        words |= {word: True for word in found[-1:] if len(word) >= MIN_PREFIX_CHARS and term[-1].isalnum()}
    if not words:
        raise KeelmarkError("a search of the archive needs at least one letter or digit")
    words = dict(islice(words.items(), MAX_INDEXED_TERMS))
    rare = {word: True for word, is_open in words.items() if is_open and not _is_common(db, word)}
    if rare:
        words = {word: is_open for word, is_open in words.items() if word in rare or not is_open}
    elif (whole := _hits(db, dict.fromkeys(words, False), machines, scope, terms, limit)).has_more:
        return whole
    return _hits(db, words, machines, scope, terms, limit)


def _is_common(db: Transaction, word: str) -> bool:
    return db.scalar(_matching(db, {word: False}, None).offset(COMMON).limit(1)) is not None


def _matching(db: Transaction, words: dict[str, bool], machines: Sequence[str] | None) -> Select[Any]:
    """Only letters and digits reach the database, so nothing that was typed is taken for its syntax."""
    quote, start, both, either = ("'", ":*", " & ", " | ") if _is_postgres(db) else ('"', "*", " AND ", " OR ")
    tests = [f"{quote}{word}{quote}{start * is_open}" for word, is_open in words.items()]
    if machines is not None:
        tests.append("(" + either.join(f"{quote}0on{machine}{quote}" for machine in machines) + ")")
    match = "words @@ CAST(:match AS tsquery)" if _is_postgres(db) else "event_words MATCH :match"
    return select(_WORDS.c.rowid).where(text(match).bindparams(match=both.join(tests)))


def _hits(
    db: Transaction, words: dict[str, bool], machines: Sequence[str] | None, scope: Scope, terms: list[str], limit: int
) -> Found:
    wanted, hits = [term.casefold() for term in terms], {}
    # The index only narrows it down. Recorded text can hold the word that stands for another machine.
    allowed = scope.covers(Listed.key)
    for numbers in _candidates(db, _matching(db, words, machines)):
        columns = Event.session, Listed.source, Event.seq, Event.time, Event.kind, Event.tool, Event.text
        events = select(*columns).join(Listed, Listed.key == Event.session).where(Event.id.in_(numbers), allowed)
        for session, source, seq, when, kind, tool, content in db.execute(events.order_by(Event.id.desc())):
            folded = content.casefold()
            if all(term in folded for term in wanted):
                shown = snippet(content, folded.find(wanted[0]))
                hits[session, seq, kind] = Hit(session, source, seq, format_time(when * 1000), kind, tool, shown)
        if len(hits) > limit or len(numbers) < _BATCH:
            return Found(list(islice(hits.values(), limit)), len(hits) > limit, {})
    return Found(list(hits.values()), True, {})


def _candidates(db: Transaction, matching: Select[Any]) -> Iterator[Sequence[int]]:
    """A batch that is not full is the last. Most searches need only the first."""
    newest = matching.order_by(_WORDS.c.rowid.desc())
    yield (first := db.scalars(newest.limit(_BATCH)).all())
    rest = db.scalars(newest.where(_WORDS.c.rowid < first[-1]).limit(MAX_CANDIDATES)).all()
    yield from in_batches(rest, _BATCH)
    if len(rest) < MAX_CANDIDATES:
        yield []
