"""The signature checks, in plain Python and with a library's arithmetic, against public vectors and each other."""

import hashlib
import json
import random

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature, encode_dss_signature

from keelmark.proof import signatures
from keelmark.proof.signatures import P256, P384, RsaKey, ecdsa_verifies, ed25519_verifies
from support.outside import shared

pytestmark = pytest.mark.usefixtures("either_arithmetic")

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


def test_nist_ecdsa():
    cases = json.loads(shared("vectors/nist-cavp/ecdsa_sigver.json").read_text())
    assert len(cases) == 90
    for case in cases:
        curve, size = (P256, 32) if case["curve"] == "P-256" else (P384, 48)
        key = curve.key_prefix + b"".join(int(case[part], 16).to_bytes(size) for part in ("qx", "qy"))
        digest = hashlib.new(case["hash"].replace("-", ""), bytes.fromhex(case["msg"])).digest()
        signature = encode_dss_signature(int(case["r"], 16), int(case["s"], 16))
        assert ecdsa_verifies(curve, key, digest, signature) is case["valid"], case["result"]


def test_nist_rsa():
    cases = json.loads(shared("vectors/nist-cavp/rsa_pkcs1v15_sigver.json").read_text())
    assert len(cases) == 162
    for case in cases:
        key, message, signature = RsaKey(int(case["n"], 16), int(case["e"], 16)), case["msg"], case["sig"]
        assert key.verifies_pkcs1(case["hash"].lower(), *map(bytes.fromhex, (message, signature))) is case["valid"]


def test_the_rfc_8032_vector_for_a_prehashed_message():
    (case,) = json.loads(shared("vectors/rfc8032/ed25519ph.json").read_text())
    public, message, signature = (bytes.fromhex(case[name]) for name in ("public", "message", "signature"))
    assert ed25519_verifies(public, hashlib.sha512(message).digest(), signature, prehashed=True)
    assert not ed25519_verifies(public, hashlib.sha512(message).digest(), signature)


def test_a_point_of_small_order_may_not_be_hidden_in_a_signature():
    """Ed25519 checks differ on these: one that multiplies both sides by 8 would accept the second."""
    base, multiply, prime = signatures._ED_BASE, signatures._ed_multiply, signatures._ED_P

    def encoded(point):
        x, y = (part * pow(point[2], -1, prime) % prime for part in point[:2])
        return (y | x % 2 << 255).to_bytes(32, "little")

    public, answers = encoded(multiply(5, base)), []
    for hidden in ((0, 1, 1, 0), (0, prime - 1, 1, 0)):
        r = encoded(signatures._ed_add(multiply(7, base), hidden))
        k = int.from_bytes(hashlib.sha512(r + public + b"message").digest(), "little")
        answers.append(ed25519_verifies(public, b"message", r + ((7 + k * 5) % ORDER).to_bytes(32, "little")))
    assert answers == [True, False]


@pytest.mark.parametrize("algorithm", [hashes.SHA256(), hashes.SHA384(), hashes.SHA512()])
@pytest.mark.parametrize(("curve", "named"), [(P256, ec.SECP256R1()), (P384, ec.SECP384R1())])
@pytest.mark.parametrize("secret", [1, 2**200 + 1])
def test_ecdsa_with_every_width_of_hash(curve, named, algorithm, secret):
    private, digest = ec.derive_private_key(secret, named), hashlib.new(algorithm.name, b"message").digest()
    x, y = private.public_key().public_numbers().x, private.public_key().public_numbers().y
    r, s = decode_dss_signature(private.sign(b"message", ec.ECDSA(algorithm)))
    assert curve.verifies(x, y, digest, r, s) and curve.verifies(x, y, digest, r, curve.order - s)
    assert not curve.verifies(x, y, digest[::-1], r, s) and not curve.verifies(x, y + 1, digest, r, s)
    for bad in ((0, s), (r, 0), (r + curve.order, s), (r, s + curve.order), (s, r)):
        assert not curve.verifies(x, y, digest, *bad)
    at_infinity = (-r * secret % curve.order).to_bytes(named.key_size // 8)
    assert not curve.verifies(x, y, at_infinity, r, s)


@pytest.mark.parametrize("bits", [2048, 2050])
def test_rsa_pss_holds_only_for_its_message_and_length_of_salt(bits):
    private = rsa.generate_private_key(65537, bits)
    key = RsaKey(private.public_key().public_numbers().n, 65537)
    for salt in (0, 32, 222):
        signature = private.sign(b"message", padding.PSS(padding.MGF1(hashes.SHA256()), salt), hashes.SHA256())
        assert key.verifies_pss("sha256", salt, b"message", signature)
        assert not key.verifies_pss("sha256", salt, b"another", signature)
        assert not key.verifies_pss("sha256", salt, b"message", b"\0" + signature)
        assert not any(key.verifies_pss("sha256", other, b"message", signature) for other in (-1, salt + 1, 10**9))
