"""Decides which session a call belongs to, when clients and tools are shared between threads and tasks."""

from __future__ import annotations

import atexit
import os
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR, currentframe
from types import FrameType
from typing import NamedTuple

from keelmark.capture.sdk.history import History
from keelmark.capture.sdk.ledger import SdkLedger, warn
from keelmark.store.layout import make_folders, note_error


class SessionState:
    """The part of a session that wrapped clients and tools use: where it stands among the others, and its ledger."""

    def __init__(self, store: str, session_id: str, name: str, parent: SessionState | None) -> None:
        self.id = session_id
        self.name = name
        self.store = store
        self.parent = parent
        self.closed = self.was_entered = False
        self.generator: FrameType | None = None  # The one that holds this session's block.
        self.suspended: list[SessionState] = []  # Those whose generators were suspended when this one was entered.
        self.ledger = SdkLedger(store, session_id)
        self.history = History()
        self.open_streams: set[Callable[[], None]] = set()  # Each records what has come of a reply so far.

    def descends_from(self, other: SessionState) -> bool:
        return self.parent is not None and (self.parent is other or self.parent.descends_from(other))


# The blocks around the running code; those around the start of its thread; and the block that it left last.
entered: ContextVar[tuple[SessionState, ...]] = ContextVar("keelmark_sessions", default=())
thread_origin: ContextVar[tuple[SessionState, ...]] = ContextVar("keelmark_thread_origin", default=())
left: ContextVar[SessionState | None] = ContextVar("keelmark_left", default=None)


class OpenSessions:
    """Each step is atomic, so threads and signal handlers need no lock."""

    def __init__(self) -> None:
        self._sessions: weakref.WeakValueDictionary[int, SessionState] = weakref.WeakValueDictionary()
        self._lone = 0  # The `id` of the session that has had no company since it began, but for its children.

    def add(self, session: SessionState) -> None:
        self._sessions[id(session)] = session
        if session.parent is None:
            self._lone = id(session)
            if len(self._sessions) > 1:
                self._lone = 0

    def remove(self, session: SessionState) -> None:
        self._sessions.pop(id(session), None)

    def all(self) -> list[SessionState]:
        return [session for ref in self._sessions.valuerefs() if (session := ref())]

    def is_alone(self, session: SessionState) -> bool:
        return not session.closed and (self.is_alone(session.parent) if session.parent else id(session) == self._lone)


open_sessions = OpenSessions()


def sessions_around() -> tuple[SessionState, ...]:
    """A thread may be a worker that takes jobs from anyone, so it keeps its origin only while that has no rival."""
    if around := entered.get():
        if around[-1].suspended and (resumed := running_generators(around[-1].suspended)):
            return (resumed[-1],)
        return around
    origin = thread_origin.get()
    return origin if origin and open_sessions.is_alone(origin[-1]) else ()


def running_generators(sessions: Sequence[SessionState]) -> list[SessionState]:
    """Those whose block is in a generator that is running now. Python leaves it entered while that is suspended."""
    stack = set(_generator_frames())
    return [session for session in sessions if session.generator in stack]


class Owner(NamedTuple):
    """Who wrapped a client or a tool: a session, or else a recorder."""

    store: str
    session: SessionState | None = None

    def choose(self) -> SessionState | None:
        """The innermost `with` block around the call, or else the session that wrapped what is called.

        That session also keeps the call if it is used without `with`, or if its block encloses an unrelated one.
        """
        around, own = sessions_around(), self.session
        if not around or around[-1] is own:
            return own
        innermost = around[-1]
        if innermost.closed:  # This task has outlived it.
            innermost = next((session for session in reversed(around) if not session.closed), innermost)
        if own is None or own.closed or innermost.descends_from(own):
            return innermost
        return own if own in around or not own.was_entered else innermost

    def session_for(self, what: str) -> SessionState | None:
        """As `choose`, for a call that is about to run. If it has no session, each that it may belong to gets a gap."""
        session = self.choose()
        if session is None:
            suspects = [*open_sessions.all(), *thread_origin.get()[-1:]]
            if (last := left.get()) and _generator_frames():  # Which may have been made inside that block.
                suspects.append(last)
            strays.count(self.store, what, [each.ledger for each in suspects])
        return session


def is_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR))


def _generator_frames() -> list[FrameType]:
    frames, frame = [], currentframe()
    while frame:
        if is_generator(frame):
            frames.append(frame)
        frame = frame.f_back
    return frames


NOTE_PAUSE = 60.0  # Seconds between lines in a store's error log.

_ADVICE = "Make such calls inside a session, or pass the function or generator that makes them to its bind()."


class StrayCalls:
    """Owns up to the calls that ran outside every session, and so were not recorded."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._unnoted: Counter[str] = Counter()  # By store.
        self._note_at: dict[str, float] = {}
        self._last = ""

    def count(self, store: str, what: str, suspects: list[SdkLedger]) -> None:
        for ledger in suspects:
            ledger.missed_call()
        self._unnoted[store] += 1
        self._last = what
        if store not in self._note_at:
            warn(f"{what} ran outside every session, and was not recorded. {_ADVICE}")
        if time.monotonic() >= self._note_at.get(store, 0):
            self._note(store)

    def at_exit(self) -> None:
        for store in list(self._unnoted):
            self._note(store)

    def _note(self, store: str) -> None:
        self._note_at[store] = time.monotonic() + NOTE_PAUSE
        if count := self._unnoted.pop(store, 0):
            with suppress(OSError):
                make_folders(store)
            calls = self._last if count == 1 else f"{count} more calls, such as {self._last},"
            note_error(store, f"{calls} ran outside every session of the SDK, and went unrecorded. {_ADVICE}")


strays = StrayCalls()
os.register_at_fork(after_in_child=strays.reset)
atexit.register(strays.at_exit)
