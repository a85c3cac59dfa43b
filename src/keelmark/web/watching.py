"""Keeps the open sessions' snapshots up to date, in the background, so that a long read holds up no first screen."""

from __future__ import annotations

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from hashlib import sha256
from typing import Any

from keelmark.index.evidence import Evidence
from keelmark.index.glimpse import Opening, has_lost_text
from keelmark.proof.errors import KeelmarkError, explain
from keelmark.web.backend import Recording, Stamp
from keelmark.web.snapshot import Reading, Snapshot

OPENING_RECORDS = 300
LONG_RECORDS = 2000  # A shorter session is read so quickly that a change to it is published in one step.
KEPT_SESSIONS, KEPT_EVENTS = 32, 300_000

_FIRST_SCREEN_SECONDS = 0.5  # How long the long read holds back, so that the opening is served at full speed.
_WATCHED_SECONDS = 5.0
_RETRY_SECONDS = 5.0


class Watch:
    """One session. A long one is published in steps: its opening, its events, its verdict, its incidents."""

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.busy = False  # If so, the snapshot may be out of date.
        self.checking = False  # If so, its verdict may be.
        self.first_screen = threading.Event()
        self.analysing = threading.Lock()  # An analysis works things out lazily, and is not made for threads.
        self._stamp = Stamp("", "")
        self._asked = self._published = 0.0
        self._changed = threading.Condition()

    def refresh(self, recording: Recording) -> None:
        stamp, now = recording.stamp(), time.monotonic()  # Taken first, so that a change meanwhile is read next time.
        with self._changed:
            was_watched, self._asked = now - self._asked < _WATCHED_SECONDS, now
            retry = bool(self.snapshot.error) and now - self._published > _RETRY_SECONDS
            if self.busy or (self.snapshot.version and stamp == self._stamp and not retry):
                return
            read = retry or not self.snapshot.reading or stamp.records != self._stamp.records
            if read and not was_watched:  # It may hold what has been erased since, and nobody has it on screen.
                self.snapshot = Snapshot()
                self.first_screen.clear()
            self.busy, self.checking, self._stamp = True, True, stamp
            threading.Thread(target=self._update, args=(recording, read), daemon=True).start()

    def wait(self, enough: Callable[[Snapshot], object], seconds: float | None = None) -> Snapshot:
        """Until the snapshot is `enough`, or the update in progress is over, even if the next has begun."""
        with self._changed:
            stamp = self._stamp
            self._changed.wait_for(lambda: not self.busy or self._stamp != stamp or enough(self.snapshot), seconds)
            return self.snapshot

    def whole(self, *, analysed: bool = False) -> Snapshot:
        """A short session as it is now. A long one that is being read again is served as it was."""
        self.first_screen.set()
        return self.wait(lambda now: now.reading and now.reading.is_long and (now.analysis or not analysed))

    def _publish(self, step: str, **changes: Any) -> None:
        """The version depends only on what was read, so that several servers agree on it."""
        version = sha256(ascii((self._stamp, step)).encode()).hexdigest()[:16]
        snapshot = replace(self.snapshot, version=version, **changes)
        _ = snapshot.sheet(everything=False).strip  # Laid out here, and not by each request that is waiting.
        with self._changed:
            self.snapshot, self.busy, self._published = snapshot, step not in ("done", "failed"), time.monotonic()
            self.checking = self.checking and "result" not in changes
            self._changed.notify_all()

    def _update(self, recording: Recording, read: bool) -> None:
        found: dict[str, Any] = {"result": None, "error": "", "erased": False}
        try:
            if read:
                found |= {"reading": None, "analysis": None}
                self._read(recording, found)
            else:
                found |= {"result": recording.verify(), "error": self.snapshot.error}
            self._publish("done", **found)
        except Exception as error:
            found["error"] = explain(error)
            if not isinstance(error, (KeelmarkError, OSError)):
                logging.getLogger(__name__).exception("could not read a session")
                found |= {"reading": None, "analysis": None, "error": "internal error; the server's log says where"}
            self._publish("failed", **found)

    def _read(self, recording: Recording, found: dict[str, Any]) -> None:
        """Fills in `found` as it goes, so that what was done outlives a failure of the next step."""
        try:
            evidence = recording.evidence()
            with suppress(KeelmarkError):  # The full read says what is wrong, and keeps what comes before it.
                self._drop_erased(evidence)
                if not self.snapshot.reading:
                    self._publish_opening(Opening(evidence, OPENING_RECORDS))
            # With no secret to mask, the analysis has the very events that are shown, which saves a reading.
            analysis = None if evidence.masker.values else recording.analyse(evidence)
            events = list(analysis.events) if analysis else evidence.events()
            is_long = any(event.seq >= LONG_RECORDS for event in events)
            found["reading"] = Reading(evidence, events, is_whole=True, is_long=is_long)
            if is_long:
                self._publish("events", reading=found["reading"], error="")
        finally:
            found["result"] = recording.verify()
        if is_long:
            self._publish("verdict", result=found["result"])
        # The copy knows the same secrets and records, and leaves alone what the requests are reading.
        analysis = analysis or recording.analyse(copy(evidence))
        _ = analysis.risk
        found["analysis"] = analysis

    def _drop_erased(self, evidence: Evidence) -> None:
        """A long session is otherwise served as it was for as long as it takes to read it again."""
        shown = self.snapshot.reading
        if shown and shown.is_long and has_lost_text(shown.evidence, evidence):
            with self._changed:
                self.snapshot = Snapshot(self.snapshot.version, erased=True)

    def _publish_opening(self, opening: Opening) -> None:
        if not opening.is_all:
            self._publish("opening", reading=Reading(opening, opening.events(), is_whole=False, is_long=False))
            self.first_screen.wait(_FIRST_SCREEN_SECONDS)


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
