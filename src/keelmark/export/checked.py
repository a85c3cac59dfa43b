"""Evidence that has been verified and analysed: all that a report or an export may present."""

from __future__ import annotations

import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from keelmark.catalogue.investigation import Investigation, analyse
from keelmark.events.event import Event, Json, text_field
from keelmark.events.pairing import results_of_calls
from keelmark.events.timeline import Timeline
from keelmark.proof.errors import KeelmarkError, TamperedError, UnreadableError
from keelmark.proof.record import Record
from keelmark.session.evidence import Evidence, SealedBundle
from keelmark.session.unread import damaged
from keelmark.verify.manifest import MANIFEST_MEMBER
from keelmark.verify.trust import Trust

Value = TypeVar("Value")


class Link(NamedTuple):
    """One record's place in the chain. `hash` is its leaf hash, which the next record has as `prev`."""

    hash: str
    prev: str
    time: str
    kind: str


class BundleFile(NamedTuple):
    name: str
    sha256: str
    member: str = ""  # What the digest is of, if the bundle is unzipped: its manifest, which lists all the others.


def _bundle_file(evidence: Evidence) -> BundleFile | None:
    if not isinstance(evidence, SealedBundle):
        return None
    path = hashed = Path(os.path.abspath(evidence.path))
    if path.is_dir():
        hashed = next((each for each in path.rglob(MANIFEST_MEMBER) if each.is_file()), path)
        if hashed == path:  # The verifier says that it is missing.
            return BundleFile(path.name, "")
    with open(hashed, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return BundleFile(path.name, digest, "" if hashed == path else str(hashed.relative_to(path)))


class Checked:
    """Intact evidence is shown from the verifier's own pass. Tampered evidence is read as far as its chain holds.

    Raises UnreadableError if nothing can be checked.
    """

    def __init__(self, evidence: Evidence, trust: Trust, min_grade: str | None = None, *, follow: bool = False) -> None:
        self.evidence = evidence
        self.trust = trust
        self.bundle = _bundle_file(evidence)
        self.links: list[Link] = []  # By seq.
        self.events: list[Event] = []  # Masked, unless the evidence was opened with its secrets.
        self.analysis = Investigation("", [])
        self._has_masking = False
        self._masked: Timeline | None = None

        evidence.watch = self._note
        self.result = result = evidence.read_verified(trust, min_grade)
        if result.intact is None:
            raise UnreadableError(f"nothing could be checked: {result.failure}")
        if result.intact and not result.records:
            raise KeelmarkError("the session has no records yet, so there is nothing to present")
        try:
            self.analysis = analyse(evidence, follow=follow)
            self._has_masking = evidence.has_masking
        except (TamperedError, UnreadableError):
            if result.intact:  # Otherwise the verdict says why.
                raise
        else:
            self.events = evidence.events_of(self._masked) if self._masked else list(self.analysis.events)
        evidence.watch = self._masked = None
        if not (result.intact or self.analysis.damage):
            self.analysis.unread = [*self.analysis.unread, damaged(self.mask(result.failure))]
        if self.bundle != _bundle_file(evidence):
            raise KeelmarkError("the evidence changed while it was being read; try again")
        self.session = self.mask(result.session or "")
        self.source = result.source or evidence.source

    def _note(self, record: Record) -> None:
        """The analysis needs the secrets, so where there are any, what is shown is put together beside it."""
        evidence = self.evidence
        if record.seq == 0:
            self.links, self._masked = [], Timeline(evidence.id) if evidence.has_masking else None
        self.links.append(Link(record.leaf.hex(), record.prev, record.time, record.kind))
        if self._masked:
            try:
                self._masked.add(evidence.masked(record))
            except TamperedError:  # The verifier would take that for its own finding.
                raise KeelmarkError(f"record {record.seq} cannot be read once it is masked; please report it") from None

    def mask(self, value: Value) -> Value:
        """For what does not come from `events`, such as the verifier's reasons."""
        return self.evidence.mask(value) if self._has_masking else value

    @property
    def exit_code(self) -> int:
        """An unknown signer does not fail a command that only presents. What it writes says so."""
        return int(self.result.exit_code == 1)

    @property
    def unread(self) -> list[Json]:
        return [each.to_json() for each in self.analysis.unread]

    @cached_property
    def endings(self) -> dict[Event, Event]:
        """The result of each tool call that has one."""
        return results_of_calls(self.events)

    @cached_property
    def sub_sessions(self) -> list[str]:
        """The ids of the sub-agents that were recorded as sessions of their own. Their events are not here."""
        named = (text_field(event.data, "session") for event in self.events if event.kind == "agent.start")
        return [*dict.fromkeys(filter(None, named))]
