"""A session in a store, or a sealed bundle, behind one interface. Whatever shows records reads them here."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from keelmark.proof.chain import Chain
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.head import session_hash
from keelmark.proof.record import Record
from keelmark.sources.events import Event
from keelmark.sources.timeline import Timeline
from keelmark.verify.bundle import Bundle, verify_bundle
from keelmark.verify.examine import follow_heads
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust
from keelmark.verify.verdict import CheckFailed

if TYPE_CHECKING:
    from keelmark.store.store import Session


class Evidence(ABC):
    damage = ""  # Set by `events` if a check failed. The events then stop where it did.

    @property
    @abstractmethod
    def id(self) -> str: ...

    @abstractmethod
    def verify(self, trust: Trust, min_grade: str | None = None) -> Result: ...

    @abstractmethod
    def records(self) -> Iterator[Record]:
        """Each record once its digest and link hold. Raises TamperedError where one does not."""

    def events(self, *, keep_other: bool = True) -> list[Event]:
        timeline = Timeline(self.id, keep_other=keep_other)
        try:
            for record in self.records():
                timeline.add(record)
        except TamperedError as error:
            self.damage = str(error)
        return timeline.events()


class StoredSession(Evidence):
    def __init__(self, session: Session) -> None:
        self.session = session

    @property
    def id(self) -> str:
        return self.session.id

    def verify(self, trust: Trust, min_grade: str | None = None) -> Result:
        from keelmark.store.check import StoreCheck

        return StoreCheck(self.session.store, trust, min_grade).check(self.session)

    def records(self) -> Iterator[Record]:
        from keelmark.store.log import StoreLog

        try:
            heads = [signed.head for signed in StoreLog(self.session.store).heads_of(self.session.hash)]
        except TamperedError:  # The records are still worth reading.
            yield from follow_heads(Chain(self.session.hash), self.session.lines(), [])
            raise
        yield from follow_heads(Chain(self.session.hash), self.session.lines(), heads)


class SealedBundle(Evidence):
    def __init__(self, path: str) -> None:
        self.path = path

    def _open(self, cleanup: ExitStack) -> Bundle:
        result = Result()
        try:
            return Bundle(self.path, result, cleanup)
        except CheckFailed:
            error = TamperedError if result.intact is False else UnreadableError
            raise error(f"{self.path}: {result.failure}") from None

    @property
    def id(self) -> str:
        with ExitStack() as cleanup:
            return self._open(cleanup).manifest.session

    def verify(self, trust: Trust, min_grade: str | None = None) -> Result:
        return verify_bundle(self.path, trust, min_grade)

    def records(self) -> Iterator[Record]:
        with ExitStack() as cleanup:
            bundle = self._open(cleanup)
            yield from follow_heads(Chain(session_hash(bundle.manifest.session)), bundle.lines(), bundle.heads)


def open_evidence(target: str, store_path: str | None) -> Evidence:
    """`target` is a bundle's path, or names a session. A bundle needs no store, so none is imported for it."""
    if os.path.isfile(target) or target.endswith(".zip"):
        return SealedBundle(target)
    from keelmark.store.lookup import find_session
    from keelmark.store.store import Store

    store = Store(store_path)
    if "/" in target and not store.session(target).folder.is_dir():
        raise UnreadableError(f"{target} is neither a bundle's zip file nor a session in {store.path}")
    return StoredSession(find_session(store, target))
