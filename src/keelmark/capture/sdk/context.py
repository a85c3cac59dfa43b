"""Which session a call belongs to, when clients and tools are shared between threads and tasks."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from typing import TYPE_CHECKING, NamedTuple

from keelmark.capture.sdk.strays import strays

if TYPE_CHECKING:
    from types import FrameType

    from keelmark.capture.sdk.session import Session

# The blocks around the running code; those around the start of its thread; and the block that it left last.
entered: ContextVar[tuple[Session, ...]] = ContextVar("keelmark_sessions", default=())
thread_origin: ContextVar[tuple[Session, ...]] = ContextVar("keelmark_thread_origin", default=())
left: ContextVar[Session | None] = ContextVar("keelmark_left", default=None)


class OpenSessions:
    """Each step is atomic, so threads and signal handlers need no lock."""

    def __init__(self) -> None:
        self._sessions: weakref.WeakValueDictionary[int, Session] = weakref.WeakValueDictionary()
        self._lone = 0  # The `id` of the session that has had no company since it began, but for its children.

    def add(self, session: Session) -> None:
        self._sessions[id(session)] = session
        if session.parent is None:
            self._lone = id(session)
            if len(self._sessions) > 1:
                self._lone = 0

    def remove(self, session: Session) -> None:
        self._sessions.pop(id(session), None)

    def all(self) -> list[Session]:
        return [session for ref in self._sessions.valuerefs() if (session := ref())]

    def is_alone(self, session: Session) -> bool:
        return not session.closed and (self.is_alone(session.parent) if session.parent else id(session) == self._lone)


open_sessions = OpenSessions()


def sessions_around() -> tuple[Session, ...]:
    """A thread may be a worker that takes jobs from anyone, so it keeps its origin only while that has no rival."""
    if around := entered.get():
        if around[-1].suspended and (resumed := running_generators(around[-1].suspended)):
            return (resumed[-1],)
        return around
    origin = thread_origin.get()
    return origin if origin and open_sessions.is_alone(origin[-1]) else ()


def running_generators(sessions: Sequence[Session]) -> list[Session]:
    """Those whose block is in a generator that is running now. Python leaves it entered while that is suspended."""
    stack = set(_generator_frames())
    return [session for session in sessions if session.generator in stack]


class Owner(NamedTuple):
    """Who wrapped a client or a tool: a session, or else a recorder."""

    store: str
    session: Session | None = None

    def choose(self) -> Session | None:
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

    def session_for(self, what: str) -> Session | None:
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
    frames, frame = [], sys._getframe().f_back
    while frame:
        if is_generator(frame):
            frames.append(frame)
        frame = frame.f_back
    return frames
