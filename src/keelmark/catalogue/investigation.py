"""Opens evidence for analysis: with its secrets known and masked, and with a way into earlier sessions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

from keelmark.events.event import Event, text_field
from keelmark.forensics.analysis import Analysis
from keelmark.forensics.flags import Rules
from keelmark.forensics.hiding import Secrets
from keelmark.forensics.links import Earlier
from keelmark.forensics.results import Risk
from keelmark.proof.errors import UnreadableError, explain
from keelmark.session.evidence import Evidence, StoredSession
from keelmark.session.unread import Unread, unopened
from keelmark.store.tracking import Track, untracked

if TYPE_CHECKING:
    import sqlite3

    from keelmark.store.store import Session, Store

_MAX_WRITERS = 3  # Of one value to files of one name.
_KEPT_SESSIONS = 16


class Investigation(Analysis):
    """An analysis that knows what it was not given."""

    unread: Sequence[Unread] = ()
    earlier: Earlier | None = None

    @cached_property
    def risk(self) -> Risk:
        """Where something was not read, the score is a lower bound, and only a high level is known."""
        risk = super().risk
        return risk._replace(level="unknown") if self.unread and risk.level != "high" else risk

    def unread_elsewhere(self) -> dict[str, Sequence[Unread]]:
        """By session: of its sub-agents', and of any other that its findings lead to and that cannot be opened."""
        if not self.earlier:
            return {}
        events = (event for member in self.links.family() for event in member.events)
        children = [text_field(event.data, "session") for event in events if event.kind == "agent.start"]
        others = {name: self.earlier.session(name) for name in [*filter(None, children), *self.links.damaged()]}
        return {name: each.unread for name, each in others.items() if isinstance(each, Investigation) and each.unread}


def analyse(
    evidence: Evidence,
    *,
    rules: Rules | None = None,
    follow: bool = True,
    track: Track = untracked,
    events: Sequence[Event] | None = None,
) -> Investigation:
    """Unless given its unmasked `events`, reads and checks every record; see `evidence.damage` afterwards.

    With `follow`, a value that a stored session read from a file or a memory is traced into the
    session that wrote it. The catalogue is brought up to date when that is first needed.
    """
    earlier = None
    if follow and isinstance(evidence, StoredSession):
        earlier = StoreHistory(evidence.session.store, rules, track).without(evidence.session)
    return analysis_of(evidence, rules, earlier, events)


def analysis_of(
    evidence: Evidence, rules: Rules | None, earlier: Earlier | None, events: Sequence[Event] | None = None
) -> Investigation:
    events = evidence.unmasked_events() if events is None else events

    masked = {seq for seq, reason in evidence.stand_ins.withheld.items() if reason == "secret"}
    secrets = Secrets(evidence.masker.find, in_records=bool(evidence.masker.values))
    if evidence.has_masking:
        mask = partial(_masked_in_place, evidence)
        mask_name = lru_cache(1024)(mask)
        secrets = secrets._replace(mask=lambda text: mask(text) if len(text) > 100 else mask_name(text))
    found = Investigation(
        evidence.id, events, rules=rules, secrets=secrets, earlier=earlier, masked=masked, damage=evidence.damage
    )
    found.unread, found.earlier = evidence.unread(events), earlier
    return found


def _masked_in_place(evidence: Evidence, text: str) -> str:
    """Masking keeps the number of bytes. Positions count letters, and a secret that is not ASCII has fewer of those."""
    masked = evidence.mask(text)
    if len(masked) == len(text):
        return masked
    data, letters, at = masked.encode(errors="surrogatepass"), [], 0
    for letter in text:
        own = letter.encode(errors="surrogatepass")
        letters.append(letter if data.startswith(own, at) else "*")
        at += len(own)
    return "".join(letters)


class StoreHistory:
    """Finds the sessions that stored a value. Given `index`, it trusts that to be up to date."""

    def __init__(
        self, store: Store, rules: Rules | None, track: Track = untracked, index: sqlite3.Connection | None = None
    ) -> None:
        self._store = store
        self._rules = rules
        self._track = track
        self._index = index
        self._left_out: str | None = None  # The session that the index was not brought up to date for.
        self.damaged: dict[str, str] = {}
        self.load = lru_cache(_KEPT_SESSIONS)(self._load)

    def without(self, session: Session) -> Earlier:
        return _OtherSessions(self, session.folder.name)

    def _load(self, folder: str) -> Analysis:
        session = self._store.session_at(self._store.path / "sessions" / folder)
        try:
            analysis = analysis_of(StoredSession(session), self._rules, self.without(session))
        except (OSError, UnreadableError) as error:
            analysis = Investigation(session.id, [], damage=explain(error))
            analysis.unread = [unopened(analysis.damage)]
        if analysis.damage:
            self.damaged[session.id] = analysis.damage
        return analysis

    def holds(self, folder: str) -> bool:
        return (self._store.path / "sessions" / folder).is_dir()

    def session(self, name: str) -> Analysis | None:
        folder = self._store.session(name).folder.name
        return self.load(folder) if self.holds(folder) else None

    def writers(self, link: int, before: str, reader: str) -> list[str]:
        def ask(index: sqlite3.Connection) -> list[str]:
            query = "SELECT folder FROM writes WHERE link = ? AND time < ? AND folder != ? ORDER BY time LIMIT ?"
            return [folder for (folder,) in index.execute(query, (link, before, reader, _MAX_WRITERS))]

        if self._index:
            return ask(self._index)
        from keelmark.catalogue.catalogue import with_catalogue

        if refresh := self._left_out not in ("", reader):
            # A session that is being read need not be read twice.
            self._left_out = reader if self._left_out is None else ""
        return with_catalogue(self._store, ask, self._track, skip=self._left_out or "", refresh=refresh)


class _OtherSessions:
    def __init__(self, history: StoreHistory, folder: str) -> None:
        self._history = history
        self._folder = folder
        self.session = history.session
        self.damaged = history.damaged

    def writers(self, link: int, before: str) -> Iterator[Analysis]:
        folders = self._history.writers(link, before, self._folder)
        return (self._history.load(folder) for folder in folders if self._history.holds(folder))
