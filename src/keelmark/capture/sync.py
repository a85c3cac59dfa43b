"""Takes in transcripts: those that an agent left on this machine, and those that the user names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from keelmark.capture.agents import AGENTS
from keelmark.capture.agents.agent import Agent
from keelmark.capture.install.hooks import hooks_write_to
from keelmark.capture.settle import catch_up, source_of
from keelmark.capture.transcripts.copier import Copier
from keelmark.proof.errors import KeelmarkError, UnreadableError, explain
from keelmark.store.heads import add_heads
from keelmark.store.layout import MAX_SESSION_ID_CHARS
from keelmark.store.segments import rotate
from keelmark.store.store import Session, Store
from keelmark.store.tracking import Track, untracked


@dataclass
class SyncReport:
    new: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: int = 0
    skipped: list[str] = field(default_factory=list)  # Files that were come across, and are not transcripts.
    errors: list[str] = field(default_factory=list)


class Intake:
    """One run of `sync` or `import`. A file or a session that fails does not stop the others."""

    def __init__(self, store: Store, track: Track = untracked) -> None:
        self._store, self._track = store, track
        self._sessions: dict[str, Session] = {}
        self._sizes_before: dict[str, int] = {}
        self._failures: dict[str, Exception] = {}
        self._skipped: list[str] = []

    def _touch(self, session: Session) -> None:
        if session.id not in self._sessions:
            self._sessions[session.id], self._sizes_before[session.id] = session, session.size()

    def sync(self) -> SyncReport:
        sessions = self._store.sessions()
        for session in self._track(sessions, "Checking sessions"):
            try:
                self._touch(session)
                catch_up(session)
            except (KeelmarkError, OSError) as error:
                self._failures[session.id] = error
        # A store that an application keeps for its own agent is no place for the user's coding sessions.
        for_coding = not sessions or any(source_of(session) in AGENTS for session in sessions)
        for agent in AGENTS.values():
            if for_coding or hooks_write_to(agent, self._store):
                for path in self._track(list(agent.own_transcripts()), f"Taking in {agent.title} sessions"):
                    self._take_in(agent, path, demanded=False)
        return self._finish()

    def import_paths(self, agent: Agent, paths: Iterable[Path]) -> SyncReport:
        work = []
        for path in paths:
            found = list(agent.transcripts_under(path)) if path.is_dir() else [path]
            if not found:
                raise UnreadableError(f"there is no {agent.title} transcript under {path}")
            work += [(each.absolute(), each == path) for each in found]
        for path, demanded in self._track(work, "Importing"):
            self._take_in(agent, path, demanded=demanded)
        if not self._sessions and not self._failures:
            raise UnreadableError(self._skipped[0])
        return self._finish()

    def _take_in(self, agent: Agent, path: Path, *, demanded: bool) -> None:
        session_id = None if demanded else agent.named_session(path)
        try:
            if session_id not in self._sessions:
                if not path.is_file():
                    raise UnreadableError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
                session_id = agent.session_id(path)[:MAX_SESSION_ID_CHARS]
        except (KeelmarkError, OSError) as error:
            if demanded or isinstance(error, OSError):
                self._failures[str(path)] = error
            else:
                self._skipped.append(str(error))
            return
        session = self._store.session(session_id or "")
        try:
            self._store.create()
            self._touch(session)
            appender = session.appender(agent.name)
            appender.prepare()
            with session.work_lock():
                if Copier(session, agent).take_in(path):
                    rotate(appender)
        except (KeelmarkError, OSError) as error:
            self._failures[session.id] = error

    def _finish(self) -> SyncReport:
        sound = [session for session in self._sessions.values() if session.size() or session.id not in self._failures]
        self._failures |= add_heads(self._store, sound)
        report = SyncReport(skipped=self._skipped)
        for name, error in self._failures.items():
            report.errors.append(f"session {name}: {explain(error)}" if name in self._sessions else explain(error))
        for session in self._sessions.values():
            before = self._sizes_before[session.id]
            if session.size() > before:
                (report.updated if before else report.new).append(session.id)
            else:
                report.unchanged += session.id not in self._failures
        return report
