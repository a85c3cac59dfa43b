"""A session in a store, or a sealed bundle, behind one interface. Whatever shows records reads them here, masked."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from keelmark.proof.chain import Chain, follow_heads
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.head import Head, session_hash
from keelmark.proof.line import SALT_BYTES
from keelmark.proof.record import Record
from keelmark.sources.events import Event
from keelmark.sources.timeline import Timeline
from keelmark.verify.bundle import Bundle, verify_bundle
from keelmark.verify.erasures import check_erasures
from keelmark.verify.result import Result
from keelmark.verify.stand_ins import StandIns
from keelmark.verify.trust import Trust
from keelmark.verify.verdict import CheckFailed

if TYPE_CHECKING:  # `keelmark verify` opens evidence too, and needs neither a store nor the rules.
    from keelmark.store.masking.masker import Masker
    from keelmark.store.masking.survey import Survey
    from keelmark.store.store import Session

Value = TypeVar("Value")


class Ledger(NamedTuple):
    lines: Callable[[], Iterable[bytes]]
    heads: list[Head]
    check: Callable[[StandIns], None]  # Raises unless what was withheld had authority.


class Evidence(ABC):
    """It keeps to the records that were there when it was first read, so that none escapes the masking."""

    damage = ""  # Set by `events` if a check failed. The events then stop where it did.
    source = ""  # Set by `events`.
    include_secrets = False
    watch: Callable[[Record], None] | None = None  # Sees each record as events are read from it.
    stand_ins: StandIns  # Which records were withheld, or read as copies. Complete once all are read.

    @property
    @abstractmethod
    def id(self) -> str: ...

    @abstractmethod
    def verify(self, trust: Trust, min_grade: str | None = None) -> Result: ...

    @abstractmethod
    def _ledger(self) -> AbstractContextManager[Ledger]: ...

    @cached_property
    @abstractmethod
    def _survey(self) -> Survey: ...

    @property
    def masker(self) -> Masker:
        """It knows every secret in the session."""
        return self._survey.masker

    def mask(self, value: Value) -> Value:
        """Any text or JSON value that was taken from unmasked events. Mask first, and cut it short after."""
        return value if self.include_secrets else self.masker.value(value)

    def unmasked_records(self) -> Iterator[Record]:
        """Each record once its digest and link hold, or the copy that stands in for it. Raises TamperedError."""
        with self._ledger() as ledger:
            size = self._survey.size

            def lines() -> Iterator[bytes]:
                """Reads one line too many, so that damage right after the last good one is reported."""
                return (line for seq, line in enumerate(islice(ledger.lines(), size + 1)) if seq < size)

            self.stand_ins = StandIns(lines, ledger.heads)
            yield from self.stand_ins.apply(follow_heads(Chain(session_hash(self.id)), lines(), ledger.heads))
            ledger.check(self.stand_ins)

    def records(self) -> Iterator[Record]:
        """As `unmasked_records`, with secrets overwritten. A masked record's line no longer matches its digest."""
        if self.include_secrets or not self.masker.values:
            return self.unmasked_records()
        self._survey.locate()
        return map(self._masked, self.unmasked_records())

    def _masked(self, record: Record) -> Record:
        if record.withheld:
            return record
        survey, seq = self._survey, self.stand_ins.standing.get(record.seq, record.seq)
        if record.copy_of is not None:  # Its content is shown in its original's place, if at all.
            return record.with_body(b',"salt":"%b","text":""}' % bytes(SALT_BYTES).hex().encode())
        if seq != record.seq and seq not in survey.spans and record.seq not in survey.withheld:
            survey.add_stand_in(record, seq)  # An erasure has put it there since the survey.
        if seq not in survey.spans:
            return record
        record.parse_body()
        return record.with_body(survey.masked_body(record, seq, bytes(SALT_BYTES)))

    def events(self, *, keep_other: bool = True) -> list[Event]:
        return self._events(self.records(), keep_other)

    def unmasked_events(self, *, keep_other: bool = True) -> list[Event]:
        """For analysis. Whatever is printed or stored from these goes through `mask`."""
        return self._events(self.unmasked_records(), keep_other)

    def _events(self, records: Iterator[Record], keep_other: bool) -> list[Event]:
        timeline = Timeline(self.id, keep_other=keep_other)
        try:
            for record in records:
                timeline.add(record)
                if self.watch:
                    self.watch(record)
        except TamperedError as error:
            self.damage = str(error)
        events, self.source = timeline.events(), timeline.reader.source_name
        if statements := self.stand_ins.statements:
            for event in events:
                if not statements.keys().isdisjoint(event.records):
                    event.data["later_statement"] = True
        return events


class StoredSession(Evidence):
    def __init__(self, session: Session, *, include_secrets: bool = False) -> None:
        self.session = session
        self.include_secrets = include_secrets
        self._log_error: TamperedError | None = None

    @property
    def id(self) -> str:
        return self.session.id

    def verify(self, trust: Trust, min_grade: str | None = None) -> Result:
        from keelmark.store.check import StoreCheck

        return StoreCheck(self.session.store, trust, min_grade).check(self.session)

    @cached_property
    def _heads(self) -> list[Head]:
        from keelmark.store.log import StoreLog

        try:
            return [signed.head for signed in StoreLog(self.session.store).heads_of(self.session.hash)]
        except TamperedError as error:  # The records are still worth reading.
            self._log_error = error
            return []

    @cached_property
    def _survey(self) -> Survey:
        from keelmark.store.masking.memory import survey_session

        _ = self._heads  # Read first, so that no head is ahead of the records.
        return survey_session(self.session)

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        yield Ledger(self.session.lines, self._heads, self._check)

    def _check(self, stand_ins: StandIns) -> None:
        if self._log_error:
            raise self._log_error
        check_erasures(stand_ins.withheld, stand_ins.erasures, max((head.size for head in self._heads), default=0))


class SealedBundle(Evidence):
    def __init__(self, path: str, *, include_secrets: bool = False) -> None:
        self.path = path
        self.include_secrets = include_secrets

    def _open(self, cleanup: ExitStack) -> Bundle:
        result = Result()
        try:
            return Bundle(self.path, result, cleanup)
        except CheckFailed:
            error = TamperedError if result.intact is False else UnreadableError
            raise error(f"{self.path}: {result.failure}") from None

    @cached_property
    def id(self) -> str:
        with ExitStack() as cleanup:
            return self._open(cleanup).manifest.session

    def verify(self, trust: Trust, min_grade: str | None = None) -> Result:
        return verify_bundle(self.path, trust, min_grade)

    @cached_property
    def _survey(self) -> Survey:
        from keelmark.store.masking.masker import Masker
        from keelmark.store.masking.survey import Survey

        return Survey(Masker(), self._lines).learn()

    def _lines(self) -> Iterator[bytes]:
        with self._ledger() as ledger:
            yield from ledger.lines()

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        with ExitStack() as cleanup:
            bundle = self._open(cleanup)
            yield Ledger(bundle.lines, bundle.heads, lambda stand_ins: bundle.check_withheld(stand_ins.withheld))


def open_evidence(target: str, store_path: str | None, *, include_secrets: bool = False) -> Evidence:
    """`target` is a bundle's path, or names a session. A bundle needs no store, so none is imported for it."""
    if os.path.isfile(target) or target.endswith(".zip"):
        return SealedBundle(target, include_secrets=include_secrets)
    from keelmark.store.lookup import find_session
    from keelmark.store.store import Store

    store = Store(store_path)
    if "/" in target and not store.session(target).folder.is_dir():
        raise UnreadableError(f"{target} is neither a bundle's zip file nor a session in {store.path}")
    return StoredSession(find_session(store, target), include_secrets=include_secrets)
