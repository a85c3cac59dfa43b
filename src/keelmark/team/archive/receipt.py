"""A stored object: an upload behind the archive's signed receipt (docs/format/push.md)."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from keelmark.anchor.protocol import is_signed
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.proof.note import Key, Note
from keelmark.proof.spelling import parse_statement
from keelmark.team.archive.objects import Objects, object_name
from keelmark.team.upload import digest_of, join_sections, split_sections
from keelmark.witness.key import WitnessKey

_FIELDS: dict[str, type] = {
    "machine": str, "number": int, "received": str, "token": str, "owner": str, "cosigned": str, "revision": int,
    "sha256": str,
}  # fmt: skip
_STATEMENTS = b"keelmark statements v1\n"  # No frame of records starts like this.


class Receipt(NamedTuple):
    """All that the catalogue needs beyond the upload itself. `token` is empty for the archive's own ledger."""

    machine: str
    number: int
    received: str
    token: str
    owner: str
    cosigned: str = ""
    revision: int = 0  # How many times an erasure has rewritten it.
    sha256: str = ""  # Of all that follows the receipt.


class Kept(NamedTuple):
    receipt: Receipt
    sections: Sequence[bytes]  # The upload's.
    data: bytes
    statements: bytes = b""  # A zstd frame of the archive's own, which an erasure added.

    @classmethod
    def sign(cls, receipt: Receipt, sections: Sequence[bytes], key: WitnessKey, statements: bytes = b"") -> Kept:
        body = join_sections([*sections, _STATEMENTS + statements] if statements else sections)
        receipt = receipt._replace(sha256=digest_of(body))
        note = key.sign_head(f"keelmark receipt v1\n{json.dumps(receipt._asdict())}\n")
        return cls(receipt, sections, join_sections([note.encode()]) + body, statements)

    @classmethod
    def open(cls, name: str, data: bytes, key: Key) -> Kept:
        front, *sections = split_sections(data)
        note = Note.parse(front)
        receipt = Receipt(**parse_statement(note.text, "receipt", _FIELDS))
        is_whole = receipt.sha256 == digest_of(data[4 + len(front) :])
        if not (is_signed(note, key) and is_whole and name == object_name(receipt.machine, receipt.number)):
            raise TamperedError(f"the object {name} is not as this archive signed it")
        has_statements = receipt.revision and sections[-1].startswith(_STATEMENTS)
        statements = sections.pop().removeprefix(_STATEMENTS) if has_statements else b""
        return cls(receipt, sections, data, statements)

    def frame_places(self) -> list[tuple[int, int]]:
        """Where each part's frame starts, and its length."""
        lengths = [len(frame) for frame in self.sections[2:]]
        end = len(self.data) - (4 + len(_STATEMENTS) + len(self.statements) if self.statements else 0)
        first = end - sum(lengths) - 4 * len(lengths) + 4
        return list(zip(accumulate((length + 4 for length in lengths), initial=first), lengths))


def genuine_versions(objects: Objects, name: str, key: Key, versions: Sequence[str] | None = None) -> dict[str, Kept]:
    """Those that the archive wrote, by version id. The one that stands comes first: the oldest of the last revision."""
    found = {}
    for version in objects.versions(name) if versions is None else versions:
        with suppress(TamperedError, ValueError):
            data = objects.read(name, version)
            with suppress(KeelmarkError):
                found[version] = Kept.open(name, data, key)
    return dict(sorted(found.items(), key=lambda item: -item[1].receipt.revision))
