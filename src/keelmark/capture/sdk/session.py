"""A session: one run of an agent, recorded in one ledger."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from keelmark import __version__
from keelmark.capture.sdk.binding import bind
from keelmark.capture.sdk.context import entered, is_generator, left, open_sessions, running_generators
from keelmark.capture.sdk.exchange import Exchange
from keelmark.capture.sdk.handovers import follow_handovers
from keelmark.capture.sdk.history import History
from keelmark.capture.sdk.ledger import Ledger
from keelmark.capture.sdk.signing import CLOSE_PATIENCE, Due, signer
from keelmark.capture.sdk.tools import ToolCall
from keelmark.capture.sdk.values import describe_error, encode
from keelmark.capture.sdk.wrapping import Wrapping
from keelmark.store.layout import MAX_SESSION_ID_CHARS

if TYPE_CHECKING:
    from types import FrameType, TracebackType

Work = TypeVar("Work")


class Session(Wrapping):
    """Made by `Recorder.session`. Use it in `with` or `async with`, or call `close`."""

    def __init__(
        self,
        store: str,
        name: str,
        config: Mapping[str, Any] | None = None,
        session_id: str | None = None,
        parent: Session | None = None,
        handoff: object = None,
    ) -> None:
        session_id = _new_id() if session_id is None else str(session_id)
        if not 0 < len(session_id) <= MAX_SESSION_ID_CHARS:
            raise ValueError(f"a session id has 1 to {MAX_SESSION_ID_CHARS} characters")
        self._attach(store, session_id, name, parent, os.getpid())
        start: dict[str, object] = {"name": name, "sdk": f"python {__version__}"}
        if parent:
            start |= {"parent": parent.id, "handoff": handoff}
            parent.ledger.record_fields("agent.start", {"agent_type": name, "session": self.id, "handoff": handoff})
        self.ledger.record_fields("session.start", start)
        signer.expect(self._due)
        if config:
            self.ledger.record_fields("config", config)
        open_sessions.add(self)

    def _attach(self, store: str, session_id: str, name: str, parent: Session | None, pid: int) -> None:
        self.id = session_id
        self.name = name
        self.store = store
        self.parent = parent
        self.closed = self.was_entered = False
        self.generator: FrameType | None = None  # The one that holds this session's block.
        self.suspended: list[Session] = []  # The sessions whose generators were suspended when this one was entered.
        self.ledger = Ledger(store, session_id)
        self.history = History()
        self.open_streams: set[Exchange] = set()
        self._pid = pid
        self._due = Due(store, session_id, self.ledger.folder)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process gets a way to write to the session, which stays this process's to end."""
        return _in_worker, (self.store, self.id, self.name, self.parent, self._pid)

    def __repr__(self) -> str:
        return f"<keelmark session {self.id}>"

    def __deepcopy__(self, memo: object) -> Self:
        """Frameworks copy the state and settings that they are given."""
        return self

    def _session(self) -> Session:
        return self

    def bind(self, work: Work) -> Work:
        """Tie a function, coroutine or generator to this session, for its calls to be recorded wherever it runs."""
        bound: Work = bind((self,), work)
        if bound is work:
            raise TypeError(f"bind() takes a function, a coroutine or a generator, not {type(work).__name__}")
        return bound

    def log(self, event: str, /, **data: object) -> None:
        """Record anything else. `approval`, `message`, `compaction` and `config` are shown as those events."""
        self.ledger.record_fields("log", {"type": event, "data": data})

    def child(self, name: str, *, handoff: object = None, config: Mapping[str, Any] | None = None) -> Session:
        """Start a sub-agent's session. Both ledgers record the link, and `handoff`: what the sub-agent was given."""
        return Session(self.store, name, config, parent=self, handoff=handoff)

    def start_tool(self, tool: str, arguments: object, call_id: str | None = None) -> ToolCall:
        """Record a call that cannot be decorated. Give the model's id for it, if there is one."""
        return ToolCall(self, encode(tool), arguments, encode(call_id) if call_id else b"")

    def descends_from(self, other: Session) -> bool:
        return self.parent is not None and (self.parent is other or self.parent.descends_from(other))

    def close(self, error: BaseException | None = None) -> None:
        """Record the end, sync the ledger and add its head. While sessions close in a burst, the head follows later."""
        if self._end(error):
            self._settle()

    def _end(self, error: BaseException | None) -> bool:
        if self.closed:
            return False
        self.closed = True
        open_sessions.remove(self)
        if self._pid != os.getpid():  # A fork is leaving the block. The session is its parent's to end.
            return True
        for exchange in list(self.open_streams):
            exchange.interrupt()
        self.history = History()
        clean = error is None or (isinstance(error, SystemExit) and not error.code)
        end = {"reason": "exit"} if clean or not error else {"reason": "error", "error": describe_error(error)}
        self.ledger.record_fields("session.end", end)
        if self.parent:
            self.parent.ledger.record_fields("agent.end", {"agent_type": self.name, "session": self.id, **end})
        return True

    def _settle(self) -> None:
        self.ledger.sync()
        self.ledger.rest()
        self.ledger.after_sync = partial(signer.closed, self._due)
        signer.closed(self._due)
        if not self.parent and not signer.in_burst(self.store):
            signer.flush(CLOSE_PATIENCE)

    def __enter__(self) -> Self:
        return self._enter(sys._getframe(1))

    def _enter(self, caller: FrameType) -> Self:
        follow_handovers()
        self.was_entered = True
        self.generator = caller if is_generator(caller) else None
        if in_generators := [session for session in entered.get() if session.generator]:
            running = running_generators(in_generators)
            self.suspended = [session for session in in_generators if session not in running]
        entered.set((*entered.get(), self))
        return self

    def _leave(self) -> None:
        # Not a token's reset(): a generator or a fixture may leave the block in another context.
        entered.set(tuple(session for session in entered.get() if session is not self))
        left.set(self)
        self.generator, self.suspended = None, []

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave()
        self.close(error)

    async def __aenter__(self) -> Self:
        return self._enter(sys._getframe(1))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave()
        if not self._end(error):
            return
        try:
            settling = sys.modules["asyncio"].get_running_loop().run_in_executor(None, self._settle)
        except (KeyError, RuntimeError):  # Another event loop, or one that is shutting down.
            self._settle()
        else:
            await sys.modules["asyncio"].shield(settling)


def _in_worker(store: str, session_id: str, name: str, parent: Session | None, pid: int) -> Session:
    """A fork may have the session already, and wrappers that know it."""
    for session in open_sessions.all():
        if (session.store, session.id) == (store, session_id):
            return session
    session = Session.__new__(Session)
    session._attach(store, session_id, name, parent, pid)
    return session


def _new_id() -> str:
    """Random from its first character, so that a short prefix names it."""
    return os.urandom(12).hex()
