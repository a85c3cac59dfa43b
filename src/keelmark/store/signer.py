"""A store's private Ed25519 key. Its file has the form that Go's `sumdb/note` reads."""

from __future__ import annotations

import os
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from keelmark.fast_signatures import use_fast_signatures
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.note import ED25519_KEY, Key, Note
from keelmark.proof.spelling import parse_base64, to_base64
from keelmark.store.layout import write_file

use_fast_signatures()  # A store has a signature to check for each anchor, and the library is loaded here anyway.


class Signer:
    def __init__(self, seed: bytes | None = None) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(os.urandom(32) if seed is None else seed)
        self.key = Key.of_store(self._private.public_key().public_bytes_raw())

    @classmethod
    def load(cls, path: Path, expected: Key) -> Signer:
        try:
            signer = cls(parse_base64(path.read_text().strip().split("+", 4)[-1], "the key")[1:])
            if signer.key == expected:
                return signer
        except (FileNotFoundError, ValueError, TamperedError):
            pass
        raise UnreadableError(f"the signing key {path} is missing or damaged; restore it, or run `keelmark repair`")

    def save(self, path: Path) -> None:
        secret = to_base64(bytes([ED25519_KEY]) + self._private.private_bytes_raw())
        write_file(str(path), f"PRIVATE+KEY+{self.key.name}+{self.key.id.hex()}+{secret}\n".encode())

    def sign(self, text: str, *others: Signer) -> Note:
        signers = (self, *others)
        return Note(text, {(each.key.name, each.key.id): each._private.sign(text.encode()) for each in signers})
