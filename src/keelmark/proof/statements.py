"""What a store signs about keys: a handover to a new one, and custody for an archive."""

from __future__ import annotations

import json
from typing import NamedTuple

from keelmark.proof.errors import TamperedError
from keelmark.proof.note import ED25519_KEY, Key, Note, parse_store_key
from keelmark.proof.spelling import parse_statement

_HANDOVER_FIELDS: dict[str, type] = {
    "old": str,
    "new": str,
    "time": str,
    "reason": str,
    "checkpoint": str,
    "lost": dict,
}


class Handover(NamedTuple):
    """`old` and `checkpoint` are empty where the old log could not be read.

    `lost` maps a session's hash, in hex, to the number of its records that still matched their
    heads. Earlier heads past that number are written off.
    """

    old: Key | None
    new: Key
    time: str
    reason: str
    checkpoint: str
    lost: dict[str, int]
    endorsed: bool = False  # The old key signed it too, so trust in that key carries over.

    @classmethod
    def open(cls, note: Note) -> Handover:
        fields = parse_statement(note.text, "handover", _HANDOVER_FIELDS)
        if any(type(size) is not int for size in fields["lost"].values()):
            raise TamperedError("the handover's list of losses is malformed")
        old = parse_store_key(fields["old"]) if fields["old"] else None
        new = parse_store_key(fields["new"])
        note.require(new)
        endorsed = old is not None and note.signature_by(old) is not None
        return cls(old, new, fields["time"], fields["reason"], fields["checkpoint"], fields["lost"], endorsed)

    def text(self) -> str:
        fields = {name: getattr(self, name) for name in _HANDOVER_FIELDS}
        fields.update(old=str(self.old or ""), new=str(self.new))
        return f"keelmark handover v1\n{json.dumps(fields, indent=1)}\n"


def vouching_keys(signer: Key, handovers: list[Handover]) -> list[Key]:
    """The signer, then each earlier key that handed over to it in an unbroken line."""
    keys = [signer]
    for handover in reversed(handovers):
        if handover.new != keys[-1] or handover.old is None or not handover.endorsed:
            break
        keys.append(handover.old)
    return keys


CUSTODY_MEMBER = "custody.note"


class Custody(NamedTuple):
    """The archive can then choose what a bundle withholds. It cannot add or change a record, as it signs no head."""

    signer: Key
    archive: Key

    @classmethod
    def open(cls, note: Note) -> Custody:
        fields = parse_statement(note.text, "custody", {"signer": str, "archive": str})
        custody = cls(parse_store_key(fields["signer"]), Key.parse(fields["archive"]))
        if custody.archive.algorithm != ED25519_KEY:
            raise TamperedError("the archive's key in the custody note is not an Ed25519 key")
        note.require(custody.signer)
        return custody

    def text(self) -> str:
        fields = {"signer": str(self.signer), "archive": str(self.archive)}
        return f"keelmark custody v1\n{json.dumps(fields, indent=1)}\n"
