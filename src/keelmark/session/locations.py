"""Where a session lies. A store and a bundle are here, and the team archive brings its own."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

from keelmark.formats import registry
from keelmark.masking.masker import Masker
from keelmark.proof.errors import KeelmarkError, TamperedError, UnreadableError
from keelmark.proof.head import Head
from keelmark.session.contents import Contents, survey_of
from keelmark.store.check import StoreCheck
from keelmark.store.log import StoreLog
from keelmark.store.lookup import find_session
from keelmark.store.secrets.known import survey_session
from keelmark.store.secrets.survey import SecretSurvey
from keelmark.store.store import Session, Store
from keelmark.verify.bundle import Bundle, verify_bundle
from keelmark.verify.examine import Examine
from keelmark.verify.manifest import STATEMENTS_MEMBER, Manifest
from keelmark.verify.packing import is_unpacked_bundle
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust
from keelmark.verify.verdict import CheckFailed
from keelmark.verify.withheld import StandIns, check_erasures


class Location(Protocol):
    @property
    def id(self) -> str:
        """The session's id."""

    def open(self) -> Contents:
        """Take the records that are there now, and search them for secrets."""

    def verify(self, trust: Trust, min_grade: str | None = None, examine: Examine = registry.examine) -> Result:
        """Give the verdict alone. The pass over the records is made by `examine`."""


@dataclass(frozen=True)
class InStore:
    """Given a `check`, it verifies with that one's audit of the log and its trust, which saves time over many."""

    session: Session
    check: StoreCheck | None = None

    @property
    def id(self) -> str:
        return self.session.id

    def verify(self, trust: Trust, min_grade: str | None = None, examine: Examine = registry.examine) -> Result:
        return (self.check or StoreCheck(self.session.store, trust, min_grade)).check(self.session, examine)

    def open(self) -> Contents:
        session, check = self.session, self.check
        log = check.log if check else StoreLog(session.store)
        try:  # The heads are read first, so that none is ahead of the records.
            signed = check.heads.get(session.hash, []) if check and not check.log_error else log.heads_of(session.hash)
            handovers = log.handovers()
        except TamperedError as error:  # The records are still worth reading.
            return Contents(session.id, session.lines, survey_session(session), log_error=error)
        heads = [each.head for each in signed]
        authorise = partial(self._check_erasures, heads)
        return Contents(session.id, session.lines, survey_session(session), heads, handovers, authorise)

    def _check_erasures(self, heads: list[Head], stand_ins: StandIns) -> None:
        try:
            check_erasures(stand_ins.withheld, stand_ins.erasures, max((head.size for head in heads), default=0))
        except TamperedError:
            # An erasure beside this reading is recorded and signed past the records that were read.
            if not StoreCheck(self.session.store).check(self.session).intact:
                raise


@dataclass(frozen=True)
class InBundle:
    """It keeps to the bundle that it first found at `path`, so that no other's records escape the masking."""

    path: str

    @property
    def id(self) -> str:
        return self.manifest.session

    @cached_property
    def manifest(self) -> Manifest:
        with ExitStack() as cleanup:
            return self._open_any(cleanup).manifest

    def verify(self, trust: Trust, min_grade: str | None = None, examine: Examine = registry.examine) -> Result:
        with suppress(TamperedError, UnreadableError):  # The verifier says why.
            _ = self.manifest  # The bundle that is verified must be the one that is opened afterwards.
        return verify_bundle(self.path, trust, min_grade, examine)

    def open(self) -> Contents:
        with ExitStack() as cleanup:
            bundle = self._open(cleanup)

        def authorise(stand_ins: StandIns) -> None:
            bundle.check_withheld(stand_ins.withheld)

        archived = bundle.archived and bundle.archived._replace(statements=self._statements)
        return Contents(self.id, self._lines, self._survey, bundle.heads, bundle.handovers, authorise, archived)

    @cached_property
    def _survey(self) -> SecretSurvey:
        has_statements = STATEMENTS_MEMBER in self.manifest.members
        return survey_of(Masker(), self._lines, self._statements if has_statements else tuple)

    def _lines(self) -> Iterator[bytes]:
        with ExitStack() as cleanup:
            yield from self._open(cleanup).lines()

    def _statements(self) -> Iterator[bytes]:
        with ExitStack() as cleanup:
            if archived := self._open(cleanup).archived:
                yield from archived.statements()

    def _open(self, cleanup: ExitStack) -> Bundle:
        first, bundle = self.manifest, self._open_any(cleanup)
        if bundle.manifest.members != first.members:
            raise KeelmarkError(f"{self.path} was replaced while it was being read; try again")
        return bundle

    def _open_any(self, cleanup: ExitStack) -> Bundle:
        result = Result()
        try:
            return Bundle(self.path, result, cleanup)
        except CheckFailed:
            error = TamperedError if result.intact is False else UnreadableError
            raise error(f"{self.path}: {result.failure}") from None


def locate(target: str, store_path: str | None) -> InStore | InBundle:
    """`target` is a bundle's path, or names a session. Another file that happens to have a session's name is not it."""
    is_file = os.path.isfile(target)
    if target.endswith(".zip") or is_unpacked_bundle(target) or (is_file and ("/" in target or _starts_as_zip(target))):
        return InBundle(target)
    store = Store(store_path)
    if "/" in target and not store.session(target).folder.is_dir():
        raise UnreadableError(f"{target} is neither a bundle, zipped or unzipped, nor a session in {store.path}")
    try:
        return InStore(find_session(store, target))
    except KeelmarkError:
        if is_file:
            return InBundle(target)  # Reading it says what is wrong with it.
        raise


def _starts_as_zip(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2) == b"PK"
    return False
