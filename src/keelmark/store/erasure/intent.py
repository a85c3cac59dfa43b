"""The note that an erasure leaves in a session's folder until it is done, so that the next run can finish it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

from keelmark.proof.errors import UnreadableError
from keelmark.proof.record import is_withheld, withhold
from keelmark.proof.spelling import Seqs
from keelmark.store.small_files import read_checked, write_checked
from keelmark.store.store import Session

INTENT_FILE = "erasing"


class Intent(NamedTuple):
    """`after` is the ledger's size before the erasure record. `by` is empty for an expiry."""

    reason: str
    scope: str
    records: Seqs
    after: int
    by: str = ""

    def payload(self) -> bytes:
        """Return the payload of the erasure record."""
        return json.dumps(self.to_json(), separators=(",", ":")).encode()

    def to_json(self) -> dict[str, object]:
        fields = {**self._asdict(), "records": str(self.records)}
        return {name: value for name, value in fields.items() if name != "by" or value}


def write_intent(session: Session, intent: Intent) -> None:
    write_checked(session.folder / INTENT_FILE, intent.to_json())


def read_intent(session: Session) -> Intent | None:
    path = session.folder / INTENT_FILE
    try:
        fields = read_checked(path)
        return Intent(**{**fields, "records": Seqs.parse(fields["records"])})
    except FileNotFoundError:
        return None
    except ValueError:
        raise UnreadableError(f"{path} is damaged. Delete it, and run the erasure again") from None


def erased_lines(lines: Iterable[bytes], start: int, intent: Intent | None) -> Iterable[bytes]:
    """The lines from record `start` on, as they will be once the erasure is done."""
    if intent is None:
        return lines
    return (
        withhold(line, intent.reason) if seq in intent.records and not is_withheld(line) else line
        for seq, line in enumerate(lines, start)
    )
