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

from keelmark.index.search import MAX_INDEXED_TERMS, MIN_PREFIX_CHARS, Found, Hit, parse_terms, snippet, tokenisable
from keelmark.index.search_update import SearchRow
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.line import format_time
from keelmark.team.archive.database import Transaction, in_batches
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


def replace_events(db: Transaction, key: str, machine: str, rows: Sequence[tuple[int, SearchRow]]) -> None:
    """Only what differs is indexed again, so a session that grows costs what is new."""
    wanted = {row._replace(text=piece): when for when, row in rows for piece in _pieces(row.text)}
    held = db.execute(select(Event.id, Event.seq, Event.kind, Event.tool, Event.text).where(Event.session == key))
    _delete(db, [row.id for row in held.all() if wanted.pop(SearchRow(*row[1:]), None) is None])
    if not wanted:
        return
    added = [row._asdict() | {"session": key, "time": when} for row, when in wanted.items()]
    made = db.connection().execute(insert(Event).returning(Event.id, Event.text), added)
    add_words(db, [(number, machine, content) for number, content in made.all()])


def add_words(db: Transaction, events: Sequence[tuple[int, str, str]]) -> None:
    """Each event is its id, its machine and its text. The machine is a word too, so that the index applies it."""
    words = [{"id": number, "words": " ".join({f"0on{machine}", *_words(each)})} for number, machine, each in events]
    value = "array_to_tsvector(string_to_array(:words, ' '))" if _is_postgres(db) else ":words"
    db.execute(text(f"INSERT INTO event_words (rowid, words) VALUES (:id, {value})"), words)


def forget_events(db: Transaction, key: str) -> None:
    _delete(db, db.scalars(select(Event.id).where(Event.session == key)).all())


def forget_old_events(db: Transaction, seconds: int) -> bool:
    """Some of them, to keep the transaction short. False once there are none."""
    old = select(Event.id).where(Event.time < int((time.time() - seconds) * 1e6))
    _delete(db, numbers := db.scalars(old.limit(2000)).all())
    return bool(numbers)


def _delete(db: Transaction, numbers: Sequence[int]) -> None:
    for some in in_batches(numbers):
        db.execute(delete(_WORDS).where(_WORDS.c.rowid.in_(some)))
        db.execute(delete(Event).where(Event.id.in_(some)))


def search_events(db: Transaction, query: str, limit: int, machines: Sequence[str] | None) -> Found:
    """Events that hold every word or "quoted phrase", the latest to arrive first. None is every machine.

    Matching a word by its start reads all that the index has for it, so that is avoided for common words.
    """
    terms = parse_terms(query)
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
    elif (whole := _hits(db, dict.fromkeys(words, False), machines, terms, limit)).has_more:
        return whole
    return _hits(db, words, machines, terms, limit)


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
    db: Transaction, words: dict[str, bool], machines: Sequence[str] | None, terms: list[str], limit: int
) -> Found:
    wanted, hits = [term.casefold() for term in terms], {}
    # The index only narrows it down. Recorded text can hold the word that stands for another machine.
    allowed = [] if machines is None else [Listed.machine.in_(machines)]
    for numbers in _candidates(db, _matching(db, words, machines)):
        columns = Event.session, Listed.source, Event.seq, Event.time, Event.kind, Event.tool, Event.text
        events = select(*columns).join(Listed, Listed.key == Event.session).where(Event.id.in_(numbers), *allowed)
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
