"""Custody: the signed statement with which a store lets an archive seal bundles of what it pushed."""

from __future__ import annotations

import json
from typing import NamedTuple

from keelmark.proof.errors import TamperedError
from keelmark.proof.note import ED25519_KEY, Key, Note, parse_store_key
from keelmark.proof.spelling import parse_statement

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
