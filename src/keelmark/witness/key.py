"""A witness's private key. It cosigns other logs, and signs the witness's own."""

from __future__ import annotations

import os
import re
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from keelmark.anchor.protocol import derived_witness_name, log_key_of
from keelmark.proof.errors import KeelmarkError, TamperedError, UnreadableError
from keelmark.proof.note import COSIGNER_KEY, Key, Note, cosigned_text
from keelmark.proof.spelling import parse_base64, to_base64
from keelmark.store.layout import write_file


class WitnessKey:
    """The two uses cannot be confused: a cosigned text's second line is a time, and a checkpoint's a number."""

    def __init__(self, name: str | None = None, seed: bytes | None = None) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(os.urandom(32) if seed is None else seed)
        public = self._private.public_key().public_bytes_raw()
        if name is not None and not re.fullmatch(r"[!-*,-~]{1,200}", name):
            raise KeelmarkError("a witness's name is like witness.example.com: ASCII, with no space and no plus sign")
        self.key = Key(name or derived_witness_name(public), COSIGNER_KEY, public)
        self.log_key = log_key_of(self.key)
        self._cosigner, self._log = (self.key.name, self.key.id), (self.log_key.name, self.log_key.id)

    @classmethod
    def load(cls, path: Path) -> WitnessKey:
        try:
            _, _, name, key_id, secret = path.read_text("utf-8-sig").strip().split("+", 4)
            loaded = cls(name, parse_base64(secret, "the key")[1:])
            if loaded.key.id.hex() == key_id:
                return loaded
        except (ValueError, TamperedError):
            pass
        raise UnreadableError(f"the witness's key {path} is damaged; restore it from a backup")

    def save(self, path: Path) -> None:
        secret = to_base64(bytes([COSIGNER_KEY]) + self._private.private_bytes_raw())
        write_file(str(path), f"PRIVATE+KEY+{self.key.name}+{self.key.id.hex()}+{secret}\n".encode())

    def cosign(self, note: Note, seconds: int) -> Note:
        signature = seconds.to_bytes(8, "big") + self._private.sign(cosigned_text(note.text, seconds).encode())
        return Note(note.text, {**note.signatures, self._cosigner: signature})

    def sign_head(self, text: str) -> Note:
        return Note(text, {self._log: self._private.sign(text.encode())})
