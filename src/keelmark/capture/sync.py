"""Takes in transcripts: those that an agent left on this machine, and those that the user names."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from keelmark.capture.agents import AGENTS
from keelmark.capture.agents.agent import Agent
from keelmark.capture.install.hooks import hooks_write_to
from keelmark.capture.settle import catch_up, source_of
from keelmark.capture.transcripts.copier import Copier
from keelmark.capture.transcripts.files import fingerprint_of
from keelmark.capture.transcripts.progress import Progress
from keelmark.proof.errors import KeelmarkError, UnreadableError, explain
from keelmark.proof.record import Record
from keelmark.sources.bookkeeping import OWN_SOURCE
from keelmark.store.heads import add_heads
from keelmark.store.layout import LIVE_FILE, MAX_SESSION_ID_CHARS
from keelmark.store.segments import rotate
from keelmark.store.side_by_side import side_by_side
from keelmark.store.store import Session, Store
from keelmark.store.tracking import Track, untracked
from keelmark.verify.wording import count_of

_RESTING_BYTES = 1 << 16
_SMALL_BYTES = 1 << 20


@dataclass
class SyncReport:
    new: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: int = 0
    skipped: list[str] = field(default_factory=list)  # Files that were come across, and are not transcripts.
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Intake:
    """One run of `sync` or `import`. A file or a session that fails does not stop the others."""

    def __init__(self, store: Store, track: Track = untracked) -> None:
        self._store, self._track = store, track
        self._sessions: dict[str, Session] = {}
        self._sizes_before: dict[str, int] = {}
        self._at_rest: set[str] = set()
        self._failures: dict[str, Exception] = {}
        self._skipped: list[str] = []
        self._warnings: list[str] = []

    def _touch(self, session: Session) -> None:
        if session.id not in self._sessions:
            self._sessions[session.id], self._sizes_before[session.id] = session, session.size()

    def sync(self, agents: Iterable[Agent] | None = None) -> SyncReport:
        """Looks for new sessions of `agents`; by default, of those whose hooks write to this store."""
        sessions, sources, known = self._store.sessions(), set(), set[str]()
        for session in self._track(sessions, "Checking sessions"):
            try:
                source, progress = self._bring_up_to_date(session)
                sources.add(source)
                known.update(progress.paths.values())
            except (KeelmarkError, OSError) as error:
                self._failures[session.id] = error
                continue
            known.update(path for path, seen in progress.other_paths.items() if fingerprint_of(path) == seen)
        if agents is None:
            agents = [agent for agent in AGENTS.values() if agent.name in sources or hooks_write_to(agent, self._store)]
            # A store that an application keeps for its own agent is no place for the user's coding sessions.
            agents = agents if agents or sessions else AGENTS.values()
        for agent in agents:
            unknown = [(path, False) for path in agent.own_transcripts() if str(path) not in known]
            self._take_in_all(agent, unknown, f"Taking in {agent.title} sessions")
        return self._finish()

    def _bring_up_to_date(self, session: Session) -> tuple[str, Progress]:
        """Most sessions are at rest, and for those this takes no lock and opens none of the agent's files."""
        last, progress = _only_live_record(session), Progress.cached(session)
        source = last.source if last and last.source != OWN_SOURCE else source_of(session)
        if last and progress.records == last.seq + 1 and (agent := AGENTS.get(source)):
            self._sessions[session.id], self._sizes_before[session.id] = session, progress.records
            if Copier(session, agent, progress).has_nothing_new():
                self._at_rest.add(session.id)
                return source, progress
        self._touch(session)
        catch_up(session)
        return source_of(session), Progress.cached(session)

    def import_paths(self, agent: Agent, paths: Iterable[Path]) -> SyncReport:
        work = []
        for path in map(Path.absolute, paths):
            found = list(agent.transcripts_under(path)) if path.is_dir() else [path]
            if not found:
                raise UnreadableError(f"there is no {agent.title} transcript under {path}")
            with suppress(KeelmarkError, OSError):  # Taking the file in reports it.
                found += agent.companions(path) if path.is_file() else []
            work += [(each, each == path) for each in found]
        self._take_in_all(agent, work, "Importing")
        if not self._sessions and not self._failures:
            raise UnreadableError(self._skipped[0] if self._skipped else "every transcript there is empty")
        return self._finish()

    def _take_in_all(self, agent: Agent, work: list[tuple[Path, bool]], label: str) -> None:
        """Each path comes with whether the user named it. Large sessions go one at a time, to bound memory."""
        paths: dict[str, list[Path]] = defaultdict(list)
        sizes: Counter[str] = Counter()
        for path, demanded in work:
            try:
                size = _size_of(path)
                if size or demanded:  # Otherwise the agent has yet to write to it.
                    session_id = agent.session_id(path)[:MAX_SESSION_ID_CHARS]
                    paths[session_id].append(path)
                    sizes[session_id] += size
            except (KeelmarkError, OSError) as error:
                if demanded or isinstance(error, OSError):
                    self._failures[str(path)] = error
                else:
                    self._skipped.append(str(error))

        def take_in(session_id: str) -> None:
            for path in paths[session_id]:
                self._take_in(agent, self._store.session(session_id), path)

        if paths:
            self._store.create()
        small = [session_id for session_id in paths if sizes[session_id] < _SMALL_BYTES]
        large = [session_id for session_id in paths if sizes[session_id] >= _SMALL_BYTES]
        with closing(side_by_side(take_in, small)) as first:
            jobs = chain(first, map(take_in, large))
            for _ in self._track(small + large, label):
                next(jobs)

    def _take_in(self, agent: Agent, session: Session, path: Path) -> None:
        try:
            self._touch(session)
            self._at_rest.discard(session.id)
            if session.size() and (source := source_of(session)) not in ("", agent.name):
                raise KeelmarkError(f"{path} was not read, as its session id is that of a {source} session")
            appender = session.appender(agent.name)
            appender.prepare()
            with session.work_lock():
                copier = Copier(session, agent)
                if copier.take_in(path):
                    rotate(appender)
            for file, count in copier.unreadable_lines.items():
                self._warnings.append(f"{file}: {count_of(count, 'unreadable line')}, kept in {session.id}.")
        except (KeelmarkError, OSError) as error:
            self._failures[session.id] = error
            with suppress(OSError):  # A file that could not be read leaves no empty session behind.
                if os.listdir(session.folder) == ["work.lock"]:
                    (session.folder / "work.lock").unlink()
                    session.folder.rmdir()

    def _finish(self) -> SyncReport:
        sizes = {
            name: self._sizes_before[name] if name in self._at_rest else session.size()
            for name, session in self._sessions.items()
        }
        sound = [session for name, session in self._sessions.items() if sizes[name] or name not in self._failures]
        self._failures |= add_heads(self._store, sound)
        report = SyncReport(skipped=self._skipped, warnings=self._warnings)
        for name, error in self._failures.items():
            report.errors.append(f"session {name}: {explain(error)}" if name in self._sessions else explain(error))
        for name, size in sorted(sizes.items()):
            if size > self._sizes_before[name]:
                (report.updated if self._sizes_before[name] else report.new).append(name)
            else:
                report.unchanged += name not in self._failures
        return report


def _size_of(path: Path) -> int:
    if not path.is_file():
        raise UnreadableError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    return path.stat().st_size


def _only_live_record(session: Session) -> Record | None:
    """The last record, if all the others are in segments and none is waiting to be appended."""
    with suppress(KeelmarkError, OSError), open(f"{session.folder}/{LIVE_FILE}", "rb", buffering=0) as live:
        data = live.read(_RESTING_BYTES)
        if data.find(b"\n") == len(data) - 1 and len(data) < _RESTING_BYTES and not session.spooled():
            return Record(data, 0)
    return None
