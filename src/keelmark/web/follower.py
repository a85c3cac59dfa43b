"""Reads a stored session, and then keeps up with it at the cost of what is new."""

from __future__ import annotations

import threading
from contextlib import suppress
from copy import copy

from keelmark.events.event import Event
from keelmark.events.timeline import Timeline
from keelmark.session.evidence import StoredSession
from keelmark.store.check import StoreCheck
from keelmark.store.secrets.memory import masking_stamp
from keelmark.store.store import Session
from keelmark.verify.examine import Examination
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust
from keelmark.web.growing_pass import GrowingPass, Recheck, StartAgainError
from keelmark.web.reader import Reader


class Follower(Reader):
    evidence: StoredSession

    def __init__(self, session: Session) -> None:
        super().__init__(StoredSession(session))
        self._masking = masking_stamp(session)
        self._pass: GrowingPass | None = None  # One that found the records intact.
        self._is_following = False
        self._final: tuple[list[Event], list[Event]] | None = None  # Of a session that had ended: masked, and not.
        self._copies: dict[Event, Event] = {}  # The last that was handed out of each event of a timeline.
        self._growing = threading.Lock()

    def verify(self, trust: Trust) -> Result:
        session = self.evidence.session
        result = StoreCheck(session.store, trust).check(session, self._new_pass)
        if not (result.intact and result.records):
            self._drop_pass()
        return result

    def _new_pass(self, session_id: str) -> Examination:
        self._drop_pass()
        self._pass = GrowingPass(self.evidence)
        return self._pass

    def _drop_pass(self) -> None:
        if self._pass:
            self._pass.stop_growing()
        self._pass = None

    def events(self) -> list[Event]:
        if self._final:
            return self._final[0]
        if not self._pass:
            return super().events()
        timeline = self._pass.masked_timeline if self.evidence.has_masking else self._pass.timeline
        if self._is_following:
            return self._copies_from(timeline)
        events = self.evidence.events_of(timeline)
        if self._pass.is_live and not _has_ended(events):
            self._is_following = True
            return list(map(self._copy_of, events))
        # That frees much memory. Should the session be resumed after all, it is read once more.
        unmasked = self.evidence.events_of(self._pass.timeline) if self.evidence.has_masking else events
        self._final = events, unmasked
        self._pass.stop_growing()
        self._pass = self._pass if self._pass.is_live else None
        return events

    def _unmasked_events(self) -> list[Event]:
        if self._final:
            return self._final[1]
        return self._copies_from(self._pass.timeline) if self._pass else super()._unmasked_events()

    def _copies_from(self, timeline: Timeline) -> list[Event]:
        """Later records change a timeline's events, while requests and the analysis still read these."""
        with self._growing:
            return list(map(self._copy_of, self.evidence.events_of(timeline)))

    def _copy_of(self, event: Event) -> Event:
        twin = self._copies.get(event)
        if not twin or any(getattr(twin, name) != getattr(event, name) for name in Event.__slots__):
            twin = self._copies[event] = copy(event)
            twin.data, twin.records, twin.views = event.data.copy(), event.records[:], event.views[:]
        return twin

    def verify_again(self, trust: Trust) -> Result | None:
        return self.catch_up(trust) if self._pass else super().verify_again(trust)

    def catch_up(self, trust: Trust) -> Result | None:
        session, growing = self.evidence.session, self._pass
        with self._growing, suppress(StartAgainError):
            if growing and masking_stamp(session) == self._masking:
                result = Recheck(session.store, trust).check(session, lambda _: growing)
                return result if result.intact else None
        return None


def _has_ended(events: list[Event]) -> bool:
    return next((event.kind for event in reversed(events) if event.kind != "other"), "") == "session.end"
