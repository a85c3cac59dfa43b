"""How a machine tells an archive to show a masked copy in place of a record that was already pushed."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import zip_longest

from keelmark.proof.record import Record
from keelmark.proof.seqs import Seqs
from keelmark.store.secrets.survey import stored_payload


def shown_records(lines: Iterable[bytes], originals: Collection[int]) -> dict[int, Record]:
    """What a reader gets for each of these: itself, or else its first readable copy. `lines` start at record 0."""
    shown: dict[int, Record] = {}
    for seq, line in enumerate(lines) if originals else ():
        record = Record(line, seq)
        original = seq if record.copy_of is None else record.copy_of
        if original in originals and original not in shown and not record.withheld:
            shown[original] = record
            if len(shown) == len(originals):
                break
    return shown


def differences(record: Record, copy: Record) -> Seqs | None:
    """The offsets at which their payloads differ. None if their metas do."""
    record.parse_body()
    copy.parse_body()
    pairs = enumerate(zip_longest(stored_payload(record), stored_payload(copy)))
    return Seqs.of(at for at, (ours, theirs) in pairs if ours != theirs) if record.meta == copy.meta else None
