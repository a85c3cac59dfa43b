"""What an audit found, and the check that any cosigner's view of the store gets."""

from __future__ import annotations

from dataclasses import dataclass, field

from keelmark.anchor.protocol import is_signed
from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import TamperedError, explain
from keelmark.proof.note import Note
from keelmark.store.log import COPY, ROTATION
from keelmark.store.origin import Origin
from keelmark.verify.findings import Check

CONSISTENT, CAUGHT, FAILED = "consistent", "caught", "failed"


@dataclass
class AuditReport:
    """`caught` means that the witness or the store is provably wrong, and `failed` that the audit did not finish."""

    subject: str
    url: str | None = None
    key: str | None = None
    state: str = CONSISTENT
    entries: int | None = None
    new_entries: int = 0
    journal: str | None = None
    checks: list[Check] = field(default_factory=list)

    def passed(self, name: str, reason: str) -> None:
        self.checks.append(Check(name, True, reason))

    def stopped(self, name: str, error: Exception) -> None:
        self.state = CAUGHT if isinstance(error, TamperedError) else FAILED
        self.checks.append(Check(name, False, explain(error)))


def check_cosigned(report: AuditReport, standing: list[Origin], origin: Origin, note: Note, holder: str) -> None:
    """`holder` says that it cosigned `note`. Raises TamperedError unless the store extends it, or wrote it off."""
    if not is_signed(note, origin.key) or (checkpoint := Checkpoint.parse(note.text)).origin != origin.key.name:
        raise TamperedError("it claims to have cosigned a checkpoint that the store's key never signed")
    later = [each.handover for each in standing[: standing.index(origin)] if each.handover]
    if later and later[-1].reason == COPY and checkpoint.size > origin.checkpoint.size:
        return  # The original has gone on since it was copied.
    try:
        origin.check_extends(checkpoint, f"{holder} cosigned")
    except TamperedError as error:
        if not (repairs := [each.reason for each in later if each.reason not in (ROTATION, COPY)]):
            raise
        if not any(check.name == "repaired" for check in report.checks):
            report.passed("repaired", f"`keelmark repair` retired a key ({repairs[-1]}), and {error}")
