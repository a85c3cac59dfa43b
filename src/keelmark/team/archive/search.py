"""Full-text search over every session's events: FTS5 in SQLite, and a GIN index in PostgreSQL.

Both only narrow the search down, by the same words. Each hit is then checked against its text, as in a store.
"""

from __future__ import annotations

import re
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
    words = [{"id": number, "words": " ".join({f"0on{machine}", *_words(content)})} for number, content in made.all()]
    value = "array_to_tsvector(string_to_array(:words, ' '))" if _is_postgres(db) else ":words"
    db.execute(text(f"INSERT INTO event_words (rowid, words) VALUES (:id, {value})"), words)


def forget_events(db: Transaction, key: str) -> None:
    _delete(db, db.scalars(select(Event.id).where(Event.session == key)).all())


def _delete(db: Transaction, numbers: Sequence[int]) -> None:
    for some in in_batches(numbers):
        db.execute(delete(_WORDS).where(_WORDS.c.rowid.in_(some)))
        db.execute(delete(Event).where(Event.id.in_(some)))


def search_events(db: Transaction, query: str, limit: int, machines: Sequence[str] | None) -> Found:
    """Events that hold every word or "quoted phrase", the latest to arrive first. None is every machine."""
    terms = parse_terms(query)
    if not terms or machines == []:
        return Found([], False, {})
    candidates = _candidates(db, terms, machines)
    wanted, hits, before = [term.casefold() for term in terms], {}, 1 << 62
    for _ in range(MAX_CANDIDATES // _BATCH):
        numbers = db.scalars(candidates.where(_WORDS.c.rowid < before)).all()
        events = select(Event, Listed.source).join(Listed, Listed.key == Event.session).where(Event.id.in_(numbers))
        for event, source in db.execute(events.order_by(Event.id.desc())):
            folded = event.text.casefold()
            if all(term in folded for term in wanted):
                found = (
                    format_time(event.time * 1000),
                    event.kind,
                    event.tool,
                    snippet(event.text, folded.find(wanted[0])),
                )
                hits[event.session, event.seq, event.kind] = Hit(event.session, source, event.seq, *found)
        if len(hits) > limit or len(numbers) < _BATCH:
            return Found(list(islice(hits.values(), limit)), len(hits) > limit, {})
        before = numbers[-1]
    return Found(list(hits.values()), True, {})


def _candidates(db: Transaction, terms: list[str], machines: Sequence[str] | None) -> Select[Any]:
    """Only letters and digits reach the database, so nothing that was typed is taken for its syntax."""
    quote, start, both, either = ("'", ":*", " & ", " | ") if _is_postgres(db) else ('"', "*", " AND ", " OR ")
    tests = []
    for term in terms[:MAX_INDEXED_TERMS]:
        words = _words(term)[:MAX_INDEXED_TERMS]
        tests += [f"{quote}{word}{quote}" for word in words]
        if words and len(words[-1]) >= MIN_PREFIX_CHARS and term[-1].isalnum():
            tests[-1] += start
    if not tests:
        raise KeelmarkError("a search of the archive needs at least one letter or digit")
    if machines is not None:
        tests.append("(" + either.join(f"{quote}0on{machine}{quote}" for machine in machines) + ")")
    match = "words @@ CAST(:match AS tsquery)" if _is_postgres(db) else "event_words MATCH :match"
    query = select(_WORDS.c.rowid).where(text(match).bindparams(match=both.join(tests)))
    return query.order_by(_WORDS.c.rowid.desc()).limit(_BATCH)
