"""What our witness and its client agree on, beyond C2SP tlog-witness (docs/format/anchors.md)."""

from __future__ import annotations

from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from keelmark.proof.note import COSIGNER_KEY, ED25519_KEY, Key, Note, cosigned_at, cosigned_text

LOG_KEY_HEADER = "keelmark-log-key"
RECEIPT_HEADER = "keelmark-receipt"
SIZE_TYPE = "text/x.tlog.size"
MAX_PROOF_LINES = 63


def log_key_of(witness: Key) -> Key:
    """A witness signs its own log under the same name and public key, so one vkey pins both."""
    return Key(witness.name, ED25519_KEY, witness.public)


def derived_witness_name(public: bytes) -> str:
    return Key.of_store(public).name.replace("keelmark/", "keelmark-witness/")


def origin_hash(origin: str) -> str:
    return sha256(origin.encode()).hexdigest()


def may_enrol(key: Key) -> bool:
    """Nobody can take another's origin if the origin follows from the key."""
    derived = (Key.of_store(key.public).name, derived_witness_name(key.public))
    return key.algorithm == ED25519_KEY and key.name in derived


def is_signed(note: Note, key: Key) -> bool:
    """Checks an Ed25519 signature as `Note.signature_by` does, but with a library, for those who check thousands."""
    text, signature = note.text, note.signatures.get((key.name, key.id), b"")
    if key.algorithm == COSIGNER_KEY:
        text, signature = cosigned_text(text, cosigned_at(signature)), signature[8:]
    try:
        Ed25519PublicKey.from_public_bytes(key.public).verify(signature, text.encode())
    except InvalidSignature:
        return False
    return True
