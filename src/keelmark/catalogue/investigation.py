"""Analyses one session for a command or a page. A store's catalogue is asked only if a value leads out of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from keelmark.catalogue.catalogue import ask_as_it_stands, with_catalogue
from keelmark.catalogue.history import IndexedHistory, Investigation, _OtherSessions, investigate
from keelmark.catalogue.tables import Index
from keelmark.events.event import Event
from keelmark.forensics.flags import Rules
from keelmark.forensics.links import Earlier
from keelmark.session.locations import InStore
from keelmark.session.reading import Reading
from keelmark.store.store import Session, Store
from keelmark.store.tracking import Track, untracked

__all__ = ["Investigation", "StoreHistory", "analyse"]


def analyse(
    reading: Any,
    *,
    rules: Rules | None = None,
    follow: bool = True,
    track: Track = untracked,
    events: Sequence[Event] | None = None,
) -> Investigation:
    """With `follow`, a value that a stored session read from a file or a memory is traced to the one that wrote it."""
    if not isinstance(reading, Reading):
        session = getattr(reading, "session", None)
        history = StoreHistory(session.store, rules, track) if follow and isinstance(session, Session) else None
        return analysis_of(reading, rules, history and history.without(reading.session), events)
    if follow and isinstance(reading.location, InStore):
        return StoreHistory(reading.location.session.store, rules, track).analyse(reading)
    return investigate(reading, rules)


def analysis_of(
    evidence: Any, rules: Rules | None, earlier: Earlier | None, events: Sequence[Event] | None = None
) -> Investigation:
    events = evidence.unmasked_events() if events is None else events
    fields = {name: getattr(evidence, name) for name in ("id", "masker", "mask", "has_masking", "damage")}
    fields |= {"withheld": evidence.stand_ins.withheld, "unmasked_events": events, "unread": evidence.unread(events)}
    reading: Any = SimpleNamespace(**fields)
    return investigate(reading, rules, earlier)


class StoreHistory(IndexedHistory):
    """The catalogue is brought up to date when it is first needed. With `refresh=False` it is asked as it stands."""

    def __init__(self, store: Store, rules: Rules | None, track: Track = untracked, *, refresh: bool = True) -> None:
        super().__init__(store, rules, self._ask_catalogue)
        self._track, self._may_refresh = track, refresh
        self._left_out: str | None = None  # The session that the catalogue was not brought up to date for.

    def without(self, session: Session) -> Earlier:
        return _OtherSessions(self, session.folder.name)

    def _ask_catalogue(self, question: Callable[[Index], list[str]], reader: str) -> list[str]:
        if not self._may_refresh:
            return ask_as_it_stands(self._store, question) or []
        if refresh := self._left_out not in ("", reader):
            # A session that is being read need not be read twice.
            self._left_out = reader if self._left_out is None else ""
        return with_catalogue(self._store, question, self._track, skip=self._left_out or "", refresh=refresh)
