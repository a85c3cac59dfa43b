"""Verifies sessions where they lie, against every head in the store log."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from keelmark.formats import registry
from keelmark.proof.errors import KeelmarkError, TamperedError, explain
from keelmark.store.anchoring import AnchorMemory, open_anchors
from keelmark.store.log import SignedHead, StoreLog
from keelmark.store.pool import Track, untracked
from keelmark.store.secrets.known import known_secrets, survey_session
from keelmark.store.segments import written_for
from keelmark.store.store import Session, Store
from keelmark.store.strays import strays_in
from keelmark.verify.anchors import sealer_keys
from keelmark.verify.examine import Examine
from keelmark.verify.result import Caveat, Result
from keelmark.verify.trust import Trust
from keelmark.verify.verdict import CheckFailed, checking, grade, vouch
from keelmark.verify.withheld import check_erasures
from keelmark.verify.wording import count_of


class StoreCheck:
    """Audits the log once. A damaged log fails every session that is then checked."""

    def __init__(self, store: Store, trust: Trust | None = None, min_grade: str | None = None) -> None:
        self.log = StoreLog(store)
        self.heads: dict[bytes, list[SignedHead]] = {}
        self.log_error: KeelmarkError | None = None
        try:
            self.heads = self.log.audit()
            AnchorMemory(store).check_log(self.log)
        except KeelmarkError as error:
            self.log_error = error
        self._store = store
        self._is_written_off = False
        self._trust = trust or Trust()
        self._min_grade = min_grade

    @cached_property
    def sessions(self) -> list[Session]:
        return self._store.sessions()

    @cached_property
    def ledgers(self) -> list[Session]:
        """The sessions, and the ledger of holds and retention if there is one."""
        return self.sessions + [each for each in [self._store.policy_ledger()] if each.folder.is_dir()]

    @cached_property
    def _stray_copies(self) -> dict[bytes, Path]:
        return {written_for(path): path for path in strays_in(self._store)}

    def write_off_log(self) -> None:
        """For `repair`: check each ledger only against itself, taking its erasures as they stand."""
        self.log.origins, self.heads, self.log_error, self._is_written_off = [], {}, None, True

    def check(self, session: Session, examine: Examine = registry.examine) -> Result:
        """`examine` is called again if a newer head calls for a second try."""
        result = self._check(session, examine)
        while result.intact is False and self._has_newer_head(session):
            result = self._check(session, examine)
        if any(gap.seq is not None for gap in result.gaps):
            result.gaps = _masked_gaps(session, result.gaps)
        return result

    def check_all(self, track: Track = untracked) -> list[Result]:
        """Check every session, and the store itself. The store is looked through for secrets only once."""
        with ExitStack() as cleanup:
            with suppress(KeelmarkError, OSError):  # A mistake in the user's rules must not stop the verdicts.
                cleanup.enter_context(known_secrets(self._store))
            return [self.check(session) for session in track(self.begun(), "Verifying")] + self.check_store()

    def _has_newer_head(self, session: Session) -> bool:
        """An erasure that ran beside the check may have been signed after the log was read."""
        if self.log_error or self._is_written_off:
            return False
        with suppress(KeelmarkError):
            log, known = StoreLog(session.store), self.heads.get(session.hash)
            last = log.last_head(session.hash)
            if last and last.head.size > (known[-1].head.size if known else 0):
                self.log, self.heads = log, log.audit()
                return True
        return False

    def _check(self, session: Session, examine: Examine) -> Result:
        result = Result()
        result.session = session.id
        with suppress(CheckFailed):
            signed = self._signed_heads(result, session.hash)
            handovers, signer = self.log.handovers(), signed[-1].origin.key if signed else None
            with checking(result, "anchors"):
                keys = sealer_keys(signer, handovers) if signer else []
                _, anchoring = open_anchors(session, signed, self._trust, keys)
            exam = examine(session.id)
            with checking(result, "records"):
                try:
                    found = exam.run(session.lines, [each.head for each in signed])
                finally:
                    result.source = exam.reader.source_name
                covered = exam.chain.tree.size if self._is_written_off else signed[-1].head.size if signed else 0
                check_erasures(exam.stand_ins.withheld, exam.stand_ins.erasures, covered)
            result.passed("records", "every digest and link holds, and they give every signed root")
            if waiting := session.spooled():
                reason = f"{count_of(waiting, 'event')} could not be appended yet. Run `keelmark sync`."
                found.gaps.append(Caveat("events_spooled", reason))
            grade(result, exam, found, handovers, signed[-1].head.size if signed else 0)
            anchoring.judge(result, exam.times)
            result.signer = str(signer) if signer else None
            # Trust passes from an old key to a new one, so later handovers say nothing of this signer.
            earlier = handovers[: next((n + 1 for n, h in enumerate(handovers) if str(h.new) == result.signer), 0)]
            cosigners = anchoring.cosigners(signer, signed[-1].head.size) if signer else set()
            vouch(result, self._trust, signer, cosigners, earlier, self._min_grade)
        return result

    def _signed_heads(self, result: Result, session: bytes) -> list[SignedHead]:
        with checking(result, "log"):
            if self.log_error:
                raise self.log_error
        signed = self.heads.get(session, [])
        result.passed("log", f"it matches its checkpoint, and has {count_of(len(signed), 'head')} for this session")
        return signed

    def begun(self) -> list[Session]:
        """The sessions, less any empty folder that a writer left when it was killed before its first record."""
        return [each for each in self.sessions if each.hash in self.heads or self.log_error or not _is_empty(each)]

    def missing(self) -> list[bytes]:
        """The hashes of the sessions that the log signed and the store no longer has."""
        return sorted(self.heads.keys() - {session.hash for session in self.ledgers})

    def check_store(self) -> list[Result]:
        """The failures that belong to no session folder: deleted sessions, the policy ledger, or a lone log."""
        results = []
        for session in self.missing():
            result = Result()
            result.session = f"@{session.hex()}"
            with suppress(CheckFailed), checking(result, "records"):
                size = count_of(self.heads[session][-1].head.size, "record")
                reason = f"a session was deleted: the log signed {size} of it, and its folder is gone"
                if copy := self._stray_copies.get(session):
                    reason += f". The stray {copy} holds a copy: give it the session's name again"
                raise TamperedError(reason)
            results.append(result)
        results += [found for each in self.ledgers[len(self.sessions) :] if not (found := self.check(each)).intact]
        if self.log_error and not self.ledgers:
            results.append(Result())
            with suppress(CheckFailed):
                self._signed_heads(results[-1], b"")
        return results


def _masked_gaps(session: Session, gaps: list[Caveat]) -> list[Caveat]:
    """A reason may quote its record, such as an error's words."""
    try:
        masker = survey_session(session).masker
    except (KeelmarkError, OSError) as error:  # A mistake in the user's rules must not stop the verdict.
        unshown = f"The reason is not shown, because its secrets cannot be masked: {explain(error)}"
        return [gap if gap.seq is None else gap._replace(reason=unshown) for gap in gaps]
    return [gap._replace(reason=masker.text(gap.reason)) for gap in gaps]


def _is_empty(session: Session) -> bool:
    with suppress(KeelmarkError, OSError):
        return not session.spooled() and next(session.lines(), None) is None
    return False
