"""A session in a store, or a sealed bundle, behind one interface. Whatever shows records reads them here, masked."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from keelmark.events.event import Event
from keelmark.events.timeline import Timeline
from keelmark.formats import registry
from keelmark.formats.registry import SOURCES
from keelmark.proof.chain import Chain, follow_heads
from keelmark.proof.errors import KeelmarkError, TamperedError, UnreadableError
from keelmark.proof.head import Head, session_hash
from keelmark.proof.line import SALT_BYTES
from keelmark.proof.record import Record
from keelmark.session.unread import LOST, Unread, damaged, mark_withholding, unread_in
from keelmark.verify.erasures import Archived, check_erasures
from keelmark.verify.folder import is_unpacked_bundle
from keelmark.verify.stand_ins import StandIns

if TYPE_CHECKING:  # Showing needs no verifier, verifying needs no rules, and a bundle needs no store.
    from keelmark.masking.masker import Masker
    from keelmark.proof.handover import Handover
    from keelmark.store.check import StoreCheck
    from keelmark.store.secrets.survey import Lines, Survey
    from keelmark.store.store import Session
    from keelmark.verify.bundle import Bundle
    from keelmark.verify.examine import Examine
    from keelmark.verify.manifest import Manifest
    from keelmark.verify.result import Result
    from keelmark.verify.trust import Trust

Value = TypeVar("Value")


class Ledger(NamedTuple):
    lines: Lines
    heads: list[Head]
    check: Callable[[StandIns], None]  # Raises unless what was withheld had authority.
    archived: Archived | None = None


class Evidence(ABC):
    """It keeps to the records that were there when it was first read, so that none escapes the masking."""

    damage = ""  # Set by `events` if a check failed. The events then stop where it did.
    source = ""  # Set by `events`.
    include_secrets = False
    watch: Callable[[Record], None] | None = None  # Sees each record that is read. Record 0 starts a new reading.
    stand_ins: StandIns  # Which records were withheld, or read as copies. Complete once all are read.
    _verified: Timeline | None = None

    @property
    @abstractmethod
    def id(self) -> str: ...

    @abstractmethod
    def _verify_with(self, trust: Trust, min_grade: str | None, examine: Examine) -> Result:
        """The pass is made by `examine`, if this kind of evidence can do that."""

    @abstractmethod
    def _ledger(self) -> AbstractContextManager[Ledger]: ...

    @cached_property
    @abstractmethod
    def _survey(self) -> Survey: ...

    def verify(self, trust: Trust, min_grade: str | None = None) -> Result:
        return self._verify_with(trust, min_grade, registry.examine)

    def _learn_statements(self, survey: Survey) -> Survey:
        """An archive's later statements lie outside the records, and may give a secret away too."""
        with suppress(TamperedError), self._ledger() as ledger:
            for line in ledger.archived.statements() if ledger.archived else ():
                statement = Record(line, 0)
                statement.parse_body()
                survey.masker.learn(statement.payload())
        return survey

    def surveyed_lines(self, lines: Lines) -> Lines:
        """Only those of `lines` in which secrets have been looked for."""
        size = self._survey.size
        # One line too many is read, so that damage right after the last good one is reported.
        return lambda: (line for seq, line in enumerate(islice(lines(), size + 1)) if seq < size)

    def survey_through(self, size: int) -> None:  # noqa: B027
        """Look for secrets again if fewer than `size` records were there before. Only a stored session grows."""

    @property
    def size(self) -> int:
        """How many records it keeps to."""
        return self._survey.size

    @property
    def masker(self) -> Masker:
        """It knows every secret in the session."""
        return self._survey.masker

    @property
    def has_masking(self) -> bool:
        """Whether masking changes any record."""
        return not self.include_secrets and self._survey.has_masking

    def mask(self, value: Value) -> Value:
        """Any text or JSON value that was taken from unmasked events. Mask first, and cut it short after."""
        return value if self.include_secrets else self.masker.value(value)

    def unmasked_records(self) -> Iterator[Record]:
        """Each record once its digest and link hold, or the copy that stands in for it. Raises TamperedError."""
        with self._ledger() as ledger:
            lines = self.surveyed_lines(ledger.lines)
            self.stand_ins = StandIns(lines, ledger.heads, archived=ledger.archived)
            yield from self.stand_ins.apply(follow_heads(Chain(session_hash(self.id)), lines(), ledger.heads))
            ledger.check(self.stand_ins)

    def records(self) -> Iterator[Record]:
        """As `unmasked_records`, with secrets overwritten. A masked record's line no longer matches its digest."""
        return map(self.masked, self.unmasked_records()) if self.has_masking else self.unmasked_records()

    def masked(self, record: Record) -> Record:
        """One of `unmasked_records`, or a record that `read_verified` is passing on. Itself, if it holds no secret."""
        if record.withheld:
            return record
        if record.copy_of is not None:  # Its content is shown in its original's place, if at all.
            return record.with_body(b',"salt":"%b","text":""}' % bytes(SALT_BYTES).hex().encode())
        survey, seq = self._survey, self.stand_ins.standing.get(record.seq, record.seq)
        if record.seq in survey.withheld and record.seq not in self.stand_ins.standing:
            survey.add_stand_in(record, seq)  # It is an archive's later statement.
        if seq not in survey.spans:
            if seq == record.seq or record.seq in survey.withheld:
                return record
            survey.add_stand_in(record, seq)  # An erasure has put it there since the survey.
        record.parse_body()
        return record.with_body(survey.masked_body(record, seq, bytes(SALT_BYTES)))

    def events(self, *, keep_other: bool = True) -> list[Event]:
        if self.has_masking or not self._verified:
            return self.events_of(self._read(self.records, keep_other))
        return self.unmasked_events(keep_other=keep_other)

    def unmasked_events(self, *, keep_other: bool = True) -> list[Event]:
        """For analysis. Whatever is printed or stored from these goes through `mask`."""
        timeline, self._verified = self._verified if keep_other else None, None
        return self.events_of(timeline or self._read(self.unmasked_records, keep_other))

    def _read(self, records: Callable[[], Iterator[Record]], keep_other: bool) -> Timeline:
        is_first = not hasattr(self, "stand_ins")
        timeline = self._read_once(records(), keep_other)
        while is_first and self._catch_up_with_erasure():
            self.damage = ""
            timeline = self._read_once(records(), keep_other)
        return timeline

    def _catch_up_with_erasure(self) -> bool:
        """Whether one overtook the reading, and has its masked copies and its record past where that stopped."""
        return False

    def _read_once(self, records: Iterator[Record], keep_other: bool) -> Timeline:
        timeline, watch = Timeline(self.id, SOURCES, keep_other=keep_other), self.watch
        try:
            for record in records:
                timeline.add(record)
                if watch:
                    watch(record)
        except TamperedError as error:
            self.damage = str(error)
        return timeline

    def events_of(self, timeline: Timeline) -> list[Event]:
        """Of a timeline that has been given this evidence's records."""
        events, self.source = timeline.events(), timeline.reader.source_name
        mark_withholding(events, self.stand_ins, self.mask)
        return events

    def unread(self, events: Iterable[Event]) -> list[Unread]:
        """What its `events`, which have been read, leave out."""
        found = list(unread_in(self.stand_ins, events))
        if self.damage:
            found.append(damaged(self.damage))
        elif any(session_hash(self.id).hex() in handover.lost for handover in self._handovers()):
            found.append(LOST)
        return [Unread(**self.mask(each.to_json())) for each in found]

    def _handovers(self) -> list[Handover]:
        return []


class StoredSession(Evidence):
    """Given a `check`, it verifies with that one's audit of the log, and its trust, which saves time over many."""

    def __init__(self, session: Session, *, include_secrets: bool = False, check: StoreCheck | None = None) -> None:
        self.session = session
        self.include_secrets = include_secrets
        self._store_check = check
        self._log_error: TamperedError | None = None

    @property
    def id(self) -> str:
        return self.session.id

    def _verify_with(self, trust: Trust, min_grade: str | None, examine: Examine) -> Result:
        from keelmark.store.check import StoreCheck

        return (self._store_check or StoreCheck(self.session.store, trust, min_grade)).check(self.session, examine)

    @cached_property
    def _heads(self) -> list[Head]:
        from keelmark.store.log import StoreLog

        if self._store_check and not self._store_check.log_error:
            return [signed.head for signed in self._store_check.heads.get(self.session.hash, ())]
        try:
            return [signed.head for signed in StoreLog(self.session.store).heads_of(self.session.hash)]
        except TamperedError as error:  # The records are still worth reading.
            self._log_error = error
            return []

    @cached_property
    def _survey(self) -> Survey:
        from keelmark.store.secrets.memory import survey_session

        _ = self._heads  # Read first, so that no head is ahead of the records.
        return survey_session(self.session)

    def _handovers(self) -> list[Handover]:
        from keelmark.store.log import StoreLog

        return (self._store_check.log if self._store_check else StoreLog(self.session.store)).handovers()

    def survey_through(self, size: int) -> None:
        if size > self._survey.size:
            del self._survey, self._heads

    def _catch_up_with_erasure(self) -> bool:
        if all(erasure.time for erasure in self.stand_ins.erased()):
            return False
        size = self.size
        self.survey_through(self.session.size())
        return self.size > size

    def survey_more(self, lines: list[bytes]) -> bool:
        """Take in the records that were appended since. False if they call for a new survey of all."""
        return self._survey.extend(lines)

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        yield Ledger(self.session.lines, self._heads, self._check)

    def _check(self, stand_ins: StandIns) -> None:
        if self._log_error:
            raise self._log_error
        try:
            check_erasures(stand_ins.withheld, stand_ins.erasures, max((head.size for head in self._heads), default=0))
        except TamperedError:
            from keelmark.store.check import StoreCheck

            # An erasure beside this reading is recorded and signed past the records that were read.
            if not StoreCheck(self.session.store).check(self.session).intact:
                raise


class SealedBundle(Evidence):
    def __init__(self, path: str, *, include_secrets: bool = False) -> None:
        self.path = path
        self.include_secrets = include_secrets

    def _open(self, cleanup: ExitStack) -> Bundle:
        from keelmark.verify.bundle import Bundle
        from keelmark.verify.result import Result
        from keelmark.verify.verdict import CheckFailed

        result = Result()
        try:
            bundle = Bundle(self.path, result, cleanup)
        except CheckFailed:
            error = TamperedError if result.intact is False else UnreadableError
            raise error(f"{self.path}: {result.failure}") from None
        if vars(self).setdefault("manifest", bundle.manifest).members != bundle.manifest.members:
            raise KeelmarkError(f"{self.path} was replaced while it was being read; try again")
        return bundle

    @cached_property
    def manifest(self) -> Manifest:
        with ExitStack() as cleanup:
            return self._open(cleanup).manifest

    @property
    def id(self) -> str:
        return self.manifest.session

    def _verify_with(self, trust: Trust, min_grade: str | None, examine: Examine) -> Result:
        from keelmark.verify.bundle import verify_bundle

        return verify_bundle(self.path, trust, min_grade, examine)

    @cached_property
    def _survey(self) -> Survey:
        from keelmark.masking.masker import Masker
        from keelmark.store.secrets.survey import Survey

        _ = self.manifest  # A survey passes over damage, and this raises for a bundle that cannot be opened at all.
        return self._learn_statements(Survey(Masker(), self._lines).learn())

    def _handovers(self) -> list[Handover]:
        with ExitStack() as cleanup:
            return self._open(cleanup).handovers

    def _lines(self) -> Iterator[bytes]:
        with self._ledger() as ledger:
            yield from ledger.lines()

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        with ExitStack() as cleanup:
            bundle = self._open(cleanup)
            yield Ledger(
                bundle.lines, bundle.heads, lambda stand_ins: bundle.check_withheld(stand_ins.withheld), bundle.archived
            )


def open_evidence(target: str, store_path: str | None, *, include_secrets: bool = False) -> Evidence:
    """`target` is a bundle's path, or names a session. Another file that happens to have a session's name is not it."""
    is_file = os.path.isfile(target)
    if target.endswith(".zip") or is_unpacked_bundle(target) or (is_file and ("/" in target or _starts_as_zip(target))):
        return SealedBundle(target, include_secrets=include_secrets)
    from keelmark.store.lookup import find_session
    from keelmark.store.store import Store

    store = Store(store_path)
    if "/" in target and not store.session(target).folder.is_dir():
        raise UnreadableError(f"{target} is neither a bundle, zipped or unzipped, nor a session in {store.path}")
    try:
        return StoredSession(find_session(store, target), include_secrets=include_secrets)
    except KeelmarkError:
        if is_file:
            return SealedBundle(target, include_secrets=include_secrets)  # Reading it says what is wrong with it.
        raise


def _starts_as_zip(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2) == b"PK"
    return False
