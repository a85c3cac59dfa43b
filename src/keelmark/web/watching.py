"""Keeps the open sessions' snapshots up to date, in the background, so that a long read holds up no first screen."""

from __future__ import annotations

import gc
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import Any

from keelmark.proof.errors import KeelmarkError, explain
from keelmark.session.evidence import Evidence
from keelmark.session.glimpse import Opening, has_lost_text
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust
from keelmark.web.backend import Recording, Stamp
from keelmark.web.reader import Reader
from keelmark.web.snapshot import LONG_RECORDS, Reading, Snapshot

OPENING_RECORDS = 300
KEPT_SESSIONS, KEPT_EVENTS = 32, 300_000
ANALYSIS_REST = 5  # A growing session is analysed again only after this many times as long as that took.

_FIRST_SCREEN_SECONDS = 0.5  # How long the long read holds back, so that the opening is served at full speed.
_WATCHED_SECONDS = 5.0
_RETRY_SECONDS = 5.0

_Changes = dict[str, Any]  # To the fields of a snapshot.


class Watch:
    """One session. A long one is published in steps: its opening, its verdict, its events, its incidents.

    One thread at a time updates it from its files, and another analyses a long one, so that neither waits.
    """

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.checking = False  # If so, the snapshot's verdict may be out of date.
        self.first_screen = threading.Event()
        self.tracing = threading.Lock()  # An analysis works things out lazily, and is not made for threads.
        self._reader: Reader | None = None  # Of the snapshot's reading, once that is whole.
        self._stamp = Stamp("", "")
        self._step: tuple[Stamp, str] | None = None  # The last that an update published.
        self._updating = self._analysing = self._has_analysed = False
        self._generation = 0  # An analysis from an earlier one is outdated, and may quote what has been erased.
        self._asked = self._published = self._rested = 0.0  # Times. No analysis starts before the last.
        self._changed = threading.Condition()
        self._publishing = threading.Lock()

    @property
    def busy(self) -> bool:
        """Whether a newer snapshot is on its way."""
        return self._updating or self._analysing

    def refresh(self, recording: Recording) -> None:
        stamp, now = recording.stamp(), time.monotonic()  # Taken first, so that a change meanwhile is read next time.
        with self._changed:
            was_watched, self._asked = now - self._asked < _WATCHED_SECONDS, now
            retry = bool(self.snapshot.error) and now - self._published > _RETRY_SECONDS
            if self._updating or (stamp == self._stamp and not retry):
                self._analyse_if_due()
                return
            read = retry or not self._reader or stamp.records != self._stamp.records
            if read and not was_watched:  # It may hold what has been erased since, and nobody has it on screen.
                self._wipe(Snapshot())
                self.first_screen.clear()
            self._updating, self.checking, self._stamp = True, True, stamp
            threading.Thread(target=self._update, args=(recording, read), daemon=True).start()

    def wait(self, enough: Callable[[Snapshot], object], seconds: float | None = None) -> Snapshot:
        """Until the snapshot is `enough`, or the work in progress is over, even if the next update has begun."""
        with self._changed:
            stamp = self._stamp
            self._changed.wait_for(lambda: not self.busy or self._stamp != stamp or enough(self.snapshot), seconds)
            return self.snapshot

    def whole(self) -> Snapshot:
        """A short session as it is now. A long one that is being read again is served as it was."""
        self.first_screen.set()
        return self.wait(lambda now: now.reading and now.reading.is_long)

    def analysed(self, seq: int = 0) -> Snapshot:
        """As `whole`, with an analysis that reaches record `seq`, unless it has an error."""
        self.whole()
        with self._changed:
            while (now := self.snapshot).is_analysis_behind and now.analysed_records <= seq and not now.error:
                self._rested = 0
                self._analyse_if_due()
                self._changed.wait()
            return now

    def _wipe(self, blank: Snapshot) -> None:
        with self._changed:
            self.snapshot, self._generation, self._rested = blank, self._generation + 1, 0
            self._changed.notify_all()

    def _next_snapshot(self, changes: _Changes) -> Snapshot:
        """The version depends only on what was read, so that several servers agree on it."""
        snapshot = replace(self.snapshot, **changes)
        try:
            _ = snapshot.sheet(everything=False).strip  # Laid out here, and not by each request that is waiting.
        except Exception as error:
            snapshot = replace(snapshot, **_failure(error))
        state = self._step, snapshot.is_analysis_behind, snapshot.analysed_records, snapshot.error
        snapshot.version = sha256(ascii(state).encode()).hexdigest()[:16]
        return snapshot

    def _publish(self, step: str, changes: _Changes, reader: Reader | None = None) -> None:
        with self._publishing:
            self._step = self._stamp, step
            snapshot = self._next_snapshot(changes)
            with self._changed:
                self.snapshot, self._reader, self._published = snapshot, reader, time.monotonic()
                self._generation += "analysis" in changes
                self._updating, self.checking = step != "done", self.checking and "result" not in changes
                self._analyse_if_due()
                self._changed.notify_all()

    def _update(self, recording: Recording, read: bool) -> None:
        """`read` says that the records may have changed, and not only what their verdict rests on."""
        found: _Changes = {"result": None, "erased": False}
        reader = self._reader
        try:
            if reader:
                found["result"] = reader.catch_up(recording.trust()) if read else reader.verify_again(recording.trust())
            if reader is None or found["result"] is None:
                reader, read = recording.reader(), True
                found |= _NO_ANALYSIS  # It may be of other records, or quote a value that is now known to be secret.
                found["result"] = self._read_afresh(reader, recording.trust())
            if read:
                events = reader.events()
                reading = Reading(reader.evidence, events, is_whole=True, unread=reader.evidence.unread(events))
                found |= {"reading": reading, "error": "", "is_analysis_behind": True}
                if not reading.is_long:
                    found |= _analyse(reader, reading)
        except Exception as error:
            reader, found = None, found | _failure(error)
            with suppress(Exception):  # A mistake in the user's rules for masking must not cost the verdict.
                found["result"] = recording.reader().evidence.verify(recording.trust())
        self._publish("done", found, reader)

    def _read_afresh(self, reader: Reader, trust: Trust) -> Result:
        shown = self.snapshot.reading
        self._reader, self._rested = None, 0
        with suppress(KeelmarkError):  # The full read says what is wrong, and keeps what comes before it.
            # A long session is otherwise served as it was for as long as it takes to read it again.
            if shown and shown.is_long and has_lost_text(shown.evidence, reader.evidence):
                self._wipe(Snapshot(self.snapshot.version, erased=True))
            if not self.snapshot.reading:
                self._publish_opening(reader.evidence)
        result = reader.verify(trust)
        # The events can take longer. Meanwhile only a bad verdict may stand beside the rows of an earlier reading.
        if (shown := self.snapshot.reading) and (not shown.is_whole or (shown.is_long and not result.intact)):
            self._publish("verdict", {"result": result})
        return result

    def _publish_opening(self, evidence: Evidence) -> None:
        opening = Opening(evidence, OPENING_RECORDS)
        if not opening.is_all:
            self._publish("opening", {"reading": Reading(opening, opening.events(), is_whole=False)})
            self.first_screen.wait(_FIRST_SCREEN_SECONDS)
            if evidence.size > LONG_RECORDS:
                gc.collect()  # Make room, by freeing the analyses of sessions that are no longer kept.

    def _analyse_if_due(self) -> None:
        """The caller holds `_changed`."""
        is_due = self.snapshot.is_analysis_behind and time.monotonic() >= self._rested
        if is_due and self._reader and not self._analysing:
            self._analysing, given = True, (self._reader, self.snapshot.reading, self._generation)
            threading.Thread(target=self._analyse_apart, args=given, daemon=True).start()

    def _analyse_apart(self, reader: Reader, reading: Reading, generation: int) -> None:
        if self._has_analysed:
            gc.collect()  # Earlier analyses are large and have cycles, and a server seldom looks for those.
        self._has_analysed = True
        found = _analyse(reader, reading)
        rest = ANALYSIS_REST * time.thread_time()
        with self._publishing:
            found["is_analysis_behind"] = self.snapshot.reading is not reading and bool(self.snapshot.reading)
            snapshot = self._next_snapshot(found) if generation == self._generation else None
            with self._changed:
                if snapshot and generation == self._generation:
                    self.snapshot, self._published = snapshot, time.monotonic()
                    if reader is self._reader:
                        self._rested = self._published + rest
                self._analysing = False
                self._analyse_if_due()
                self._changed.notify_all()


_NO_ANALYSIS: _Changes = {"analysis": None, "analysed_records": 0, "is_analysis_behind": False}


def _analyse(reader: Reader, reading: Reading) -> _Changes:
    try:
        analysis = reader.analyse(reading.events)
        _ = analysis.risk
    except Exception as error:
        return _NO_ANALYSIS | {"error": _explain(error)}
    return {"analysis": analysis, "analysed_records": reading.records, "is_analysis_behind": False}


def _failure(error: Exception) -> _Changes:
    return _NO_ANALYSIS | {"reading": None, "error": _explain(error)}


def _explain(error: Exception) -> str:
    if isinstance(error, (KeelmarkError, OSError)):
        return explain(error)
    logging.getLogger(__name__).error("could not read a session", exc_info=error)
    return "internal error; the server's log says where"


class Watches:
    """Those that were looked at last."""

    def __init__(self) -> None:
        self._watches: OrderedDict[str, Watch] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, recording: Recording) -> Watch:
        with self._lock:
            watch = self._watches.setdefault(recording.key, Watch())
            self._watches.move_to_end(recording.key)
            while len(self._watches) > KEPT_SESSIONS or (len(self._watches) > 2 and self._events() > KEPT_EVENTS):
                self._watches.popitem(last=False)
        watch.refresh(recording)
        return watch

    def _events(self) -> int:
        return sum(len(reading.events) for each in self._watches.values() if (reading := each.snapshot.reading))
