"""Secrets that were recognised only after they were pushed. The archive gets masked copies, and the user is told."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from keelmark.capture.status import WARNING, Observation
from keelmark.proof.errors import KeelmarkError, explain
from keelmark.proof.spelling import Seqs
from keelmark.store.background import job_file
from keelmark.store.heads import add_heads
from keelmark.store.log import StoreLog
from keelmark.store.secrets.copies import cover_session
from keelmark.store.secrets.known import known_secrets, survey_session
from keelmark.store.small_files import read_checked, write_checked
from keelmark.store.store import Session, Store
from keelmark.team.masked import SENT_FILE, secrets_sent, sendings_of
from keelmark.team.push.destination import JOB, Destination, anchor_tag, configured_destination
from keelmark.verify.wording import count_of

MAX_NAMED = 10  # Sessions in a warning. `--json` has them all.


class Exposure(NamedTuple):
    session: str
    records: str
    kinds: list[str]


class Exposures:
    """What is known of them, kept between pushes. To `save`, the caller holds the push's turn.

    A session is read again only when its mark has changed, that is, when it turns out to hold another secret.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._path = store, job_file(store, f"{JOB}.exposed")
        # By folder: the mark that it was covered for and examined for; by record, the kinds sent and dealt with.
        self._state: dict[str, dict[str, Any]] = {"covered": {}, "examined": {}, "sent": {}, "dealt_with": {}}
        with suppress(OSError, ValueError):
            self._state = read_checked(self._path)
        self._has_changed = False

    def save(self) -> None:
        if self._has_changed:
            write_checked(self._path, self._state)

    def _outdated(self, step: str, marks: dict[str, str]) -> Iterator[Session]:
        """Each is marked as done. Whoever then fails with it takes the mark out."""
        for name, mark in marks.items():
            if self._state[step].get(name) != mark:
                self._state[step][name], self._has_changed = mark, True
                yield self._store.session_in(name)

    def cover(self, marks: dict[str, str]) -> None:
        """Make and sign the copies that are owed for signed records, so that the next push takes them along."""
        log, late = StoreLog(self._store), []
        for session in self._outdated("covered", marks):
            try:
                signed = last.head.size if (last := log.last_head(session.hash)) else 0
                with session.masking_lock():
                    chosen = cover_session(session).chosen if signed else {}
                if any(original < signed <= copy for original, copy in chosen.items()):
                    late.append(session)
            except (KeelmarkError, OSError):  # Pushing that session says what is wrong with it.
                del self._state["covered"][session.folder.name]
        for refused in add_heads(self._store, late):
            del self._state["covered"][self._store.session(refused).folder.name]

    def examine(self, marks: dict[str, str], destination: Destination | None) -> None:
        log = StoreLog(self._store)
        tag = anchor_tag(destination.key) if destination and not destination.include_secrets else ""
        for session in self._outdated("examined", {name: f"{mark} {tag}" for name, mark in marks.items()}):
            name = session.folder.name
            try:
                sendings = sendings_of(session, log, tag)
                found = secrets_sent(session, survey_session(session), sendings) if sendings else {}
            except (KeelmarkError, OSError):
                del self._state["examined"][name]
                continue
            if found:  # Those found earlier stay: erasing a secret here does not take it out of the archive.
                self._state["sent"].setdefault(name, {}).update({str(seq): kinds for seq, kinds in found.items()})

    def pending(self) -> list[Exposure]:
        found = []
        for name, sent in self._state["sent"].items():
            dealt_with = self._state["dealt_with"].get(name, {})
            if left := {int(seq): kinds for seq, kinds in sent.items() if len(kinds) > len(dealt_with.get(seq, ()))}:
                kinds = sorted({kind for each in left.values() for kind in each})
                found.append(Exposure(self._store.session_in(name).id, str(Seqs.of(left)), kinds))
        return sorted(found)

    def dismiss(self) -> None:
        self._state["dealt_with"] = {name: dict(sent) for name, sent in self._state["sent"].items()}
        self._has_changed = True


def present_exposures(store: Store) -> Exposures:
    """Brought up to date from files alone, since the archive may be out of reach."""
    exposures, destination = Exposures(store), configured_destination(store)
    if store.exists() and (destination or any(store.sessions_folder.glob(f"*/{SENT_FILE}"))):
        with known_secrets(store) as memory:
            exposures.examine(memory.marks(), destination)
    return exposures


def warnings_of(exposures: list[Exposure]) -> list[str]:
    lines = [
        f"A secret was pushed before it was recognised: {', '.join(kinds)}, in session {session}, records {records}."
        for session, records, kinds in exposures[:MAX_NAMED]
    ]
    if more := len(exposures[MAX_NAMED:]):
        lines.append(f"So it is in {count_of(more, 'more session')}; `keelmark push --json` lists all.")
    if exposures:
        session, records = shlex.quote(exposures[0].session), exposures[0].records
        lines.append(
            f"Rotate each such secret; `keelmark show {session} --full` shows it as asterisks. A push has the archive "
            f"hide it, but it stays there until an admin runs `keelmark team erase {session} --only {records}`"
            f"{', and likewise for the others' if len(exposures) > 1 else ''}. Then run `keelmark push --rotated`."
        )
    return lines


def observe_exposures(store: Store) -> list[Observation]:
    """For `keelmark status`."""
    try:
        lines = warnings_of(present_exposures(store).pending())
    except (KeelmarkError, OSError) as error:
        lines = [f"What was pushed cannot be checked for secrets: {explain(error)}."]
    return [Observation("secrets", WARNING, line) for line in lines]
