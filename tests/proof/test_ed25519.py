import json
import random

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from keelmark.proof.ed25519 import ed25519_verifies
from support.outside import shared

ORDER = 2**252 + 27742317777372353535851937790883648493
PRIVATE = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PUBLIC = PRIVATE.public_key().public_bytes_raw()


def test_the_rfc_8032_vectors():
    for case in json.loads(shared("vectors/rfc8032/ed25519.json").read_text()):
        assert ed25519_verifies(*(bytes.fromhex(case[name]) for name in ("public", "message", "signature"))), case


def test_one_flipped_bit_anywhere_fails():
    chance, whole = random.Random(1), PUBLIC + PRIVATE.sign(b"message") + b"message"
    assert ed25519_verifies(whole[:32], whole[96:], whole[32:96])
    for at in range(len(whole)):
        changed = bytearray(whole)
        changed[at] ^= 1 << chance.randrange(8)
        assert not ed25519_verifies(bytes(changed[:32]), bytes(changed[96:]), bytes(changed[32:96]))


def test_a_signature_has_one_spelling():
    signature = PRIVATE.sign(b"message")
    unreduced = (int.from_bytes(signature[32:], "little") + ORDER).to_bytes(32, "little")
    assert not ed25519_verifies(PUBLIC, b"message", signature[:32] + unreduced)
    assert not ed25519_verifies(PUBLIC, b"message", signature + b"\0")


def test_a_key_under_which_anyone_can_sign_is_refused():
    identity = (1).to_bytes(32, "little")
    assert not ed25519_verifies(identity, b"anything", identity + bytes(32))
