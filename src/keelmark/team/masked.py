"""What a session's records were like when they were pushed, and the masked copies to show in their place."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

from keelmark.masking.spans import overwrite
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.record import Record, is_copy
from keelmark.proof.spelling import Seqs
from keelmark.store.log import StoreLog
from keelmark.store.secrets.copies import FOR_SECRETS
from keelmark.store.secrets.survey import SecretSurvey, stored_payload
from keelmark.store.store import Session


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


SENT_FILE = "pushes.kept"
AS_IT_IS = -1  # In place of a ledger's size: the user asked to send secrets.


class Sending(NamedTuple):
    """Records `start` up to `end` left with the masked copies that were among the ledger's first `size`."""

    start: int
    end: int
    size: int


def note_sending(session: Session, sending: Sending) -> None:
    with suppress(OSError), open(session.folder / SENT_FILE, "a", encoding="ascii") as file:
        file.write(f"\n{sending.start} {sending.end} {sending.size};")


def sendings_of(session: Session, log: StoreLog, archive_tag: str) -> list[Sending]:
    """Oldest first. Where there is no note, as after an earlier release, the archive's cosignatures tell."""
    noted: list[Sending] = []
    with suppress(FileNotFoundError):
        found = re.findall(
            rb"\n([0-9]{1,15}) ([0-9]{1,15}) (-?[0-9]{1,15});", (session.folder / SENT_FILE).read_bytes()
        )
        noted = [Sending(*map(int, each)) for each in found]
    cosigned: dict[tuple[int, int], int] = {}  # By cosignature: the session's size under it.
    for head, origin, position in log.heads_of(session.hash):
        files = origin.anchors.by_service.get(archive_tag, [])
        if (first := bisect_right(files, position, key=lambda file: file.size)) < len(files):
            cosigned.setdefault((origin.number, first), head.size)
    return noted + [Sending(0, size, size) for size in sorted(cosigned.values())]


def secrets_sent(session: Session, survey: SecretSurvey, sendings: list[Sending]) -> dict[int, list[str]]:
    """By record: the kind of each secret that was not masked when it left."""
    places, read_as = survey.spans, survey.read_as()
    sizes = {}
    for original in read_as:
        size = next((each.size for each in sendings if each.start <= original < each.end), AS_IT_IS)
        if size != AS_IT_IS:
            sizes[original] = size
    exposed = {}
    for original, sent in _as_sent(session.lines() if sizes else (), sizes).items():
        spans = places[read_as[original]]
        if not sent.withheld:
            sent.parse_body()
            payload, is_json = stored_payload(sent), sent.form == "json"
            spans = [span for span in spans if overwrite(payload, [span], is_json=is_json) != payload]
        elif sent.seq != original:  # A copy that has been erased since. It hid all that was known.
            continue
        if spans or (not sent.withheld and survey.has_secret_meta(sent)):
            exposed[original] = sorted(span.kind for span in spans) or ["secret"]
    return exposed


def _as_sent(lines: Iterable[bytes], sizes: dict[int, int]) -> dict[int, Record]:
    """For each original in `sizes`: the last copy that was made for secrets by then, or else itself."""
    sent = {}
    for seq, line in enumerate(lines):
        if seq in sizes or is_copy(line):
            with suppress(KeelmarkError):
                record = Record(line, seq)
                if record.copy_of is None:
                    sent[seq] = record
                elif seq < sizes.get(record.copy_of, 0) and (
                    record.kind == FOR_SECRETS or sent[record.copy_of].withheld
                ):
                    sent[record.copy_of] = record
    return {original: record for original, record in sent.items() if original in sizes}
