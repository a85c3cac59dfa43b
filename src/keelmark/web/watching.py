"""Keeps the open sessions' snapshots up to date, in the background, so that no request waits for a long read."""

from __future__ import annotations

import itertools
import logging
import threading
import time
from collections import OrderedDict
from dataclasses import replace
from typing import Any

from keelmark.index.glimpse import Opening
from keelmark.proof.errors import KeelmarkError, explain
from keelmark.web.backend import Recording, Stamp
from keelmark.web.snapshot import Reading, Snapshot

OPENING_RECORDS = 500
KEPT_SESSIONS, KEPT_EVENTS = 32, 300_000
_FIRST_SCREEN_SECONDS = 0.5  # How long the long read holds back, so that the opening is served at full speed.

_versions = itertools.count(time.time_ns() // 1000)  # Nor does a restarted server repeat one.


class Watch:
    """One session. A long one is published in steps: its opening, its events, its verdict, its incidents."""

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.busy = False  # If so, the snapshot may be out of date.
        self.first_screen = threading.Event()
        self.analysing = threading.Lock()  # An analysis works things out lazily, and is not made for threads.
        self._stamp: Stamp | None = None
        self._changed = threading.Condition()

    def refresh(self, recording: Recording) -> None:
        stamp = recording.stamp()  # Taken before reading, so that a change meanwhile is read next time.
        with self._changed:
            if not self.busy and stamp != self._stamp:
                read = self._stamp is None or stamp.records != self._stamp.records or bool(self.snapshot.error)
                self.busy, self._stamp = True, stamp
                threading.Thread(target=self._update, args=(recording, read), daemon=True).start()

    def is_stale(self, recording: Recording) -> bool:
        return self.busy or recording.stamp() != self._stamp

    def wait(self, seen: int, seconds: float) -> Snapshot:
        """Until there is a version other than `seen`, or nothing more to come."""
        with self._changed:
            self._changed.wait_for(lambda: not self.busy or self.snapshot.version != seen, seconds)
        return self.snapshot

    def settled(self) -> Snapshot:
        """Waits for the whole session to be read and analysed, however long that takes."""
        self.first_screen.set()
        with self._changed:
            self._changed.wait_for(lambda: not self.busy or self.snapshot.analysis)
        return self.snapshot

    def _publish(self, *, done: bool = False, **changes: Any) -> None:
        snapshot = replace(self.snapshot, version=next(_versions), **changes)
        with self._changed:
            self.snapshot, self.busy = snapshot, not done
            self._changed.notify_all()

    def _update(self, recording: Recording, read: bool) -> None:
        result = None
        try:
            if not read:
                return self._publish(done=True, result=recording.verify())
            try:
                evidence = recording.evidence()
                opening = Opening(evidence, OPENING_RECORDS)
                in_steps = not opening.is_all
                if in_steps and not self.snapshot.reading:
                    self._publish(reading=Reading(opening, opening.events(), is_whole=False))
                    self.first_screen.wait(_FIRST_SCREEN_SECONDS)
            except (KeelmarkError, OSError):  # The full read says what is wrong, and keeps what comes before it.
                evidence, in_steps = recording.evidence(), False
            try:
                analysis = recording.analyse(evidence)
                events = evidence.events() if evidence.masker.values else list(analysis.events)
                reading = Reading(evidence, events, is_whole=True)
                if in_steps:
                    self._publish(reading=reading, error="")
            finally:
                result = recording.verify()
            if in_steps:
                self._publish(result=result)
            with self.analysing:
                _ = analysis.risk
            self._publish(done=True, reading=reading, result=result, analysis=analysis, error="")
        except Exception as error:
            expected = isinstance(error, (KeelmarkError, OSError))
            if not expected:
                logging.getLogger(__name__).exception("could not read a session")
            reason = explain(error) if expected else "internal error; the server's log says where"
            self._publish(done=True, reading=None, result=result, analysis=None, error=reason)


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
