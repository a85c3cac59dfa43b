"""Seeded mutations of good input. A parser may accept or raise a KeelmarkError, and nothing else."""

import json
import random
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from keelmark.anchor.journal import parse_heads
from keelmark.anchor.rekor import submit_to_rekor
from keelmark.anchor.services import Service
from keelmark.anchor.transport import Transport
from keelmark.proof.checkpoint import Checkpoint, TlogProof
from keelmark.proof.der import Der
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.note import Key, Note
from keelmark.proof.policy import Policy
from keelmark.proof.rfc3161 import Timestamp
from keelmark.proof.sigstore import RekorEntry, parse_trusted_root
from keelmark.verify.trust import read_certificates
from keelmark.witness.key import WitnessKey
from keelmark.witness.request import Submission
from support.authority import Authority, der
from support.rekor import Rekor
from support.services import scripted
from support.toy_log import ToyLog

PIECES = [b"", b"\0", b"\xff", b"\x80", b"\n", b"\n\n", b" ", b"+", b"=", b"0", b"9" * 5000, "\u2028\u0667".encode()]
JSON_VALUES = [None, True, 0, -1, 1e400, 10**30, "", "x", "AAAA", "\ud800", [], [[]], {}, {"a": 1}]


def mutate_bytes(data, chance):
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        piece = chance.choice([*PIECES, chance.randbytes(1), data[other : other + 60]])
        data = data[:at] + piece + data[at + chance.choice([0, 1, 1, 4, 50]) :]
    return data


def mutate_der(data, chance):
    """Keeps every length right, so that the change reaches the code behind the framing."""
    value = Der.parse(data)
    parts = []
    with suppress(KeelmarkError):
        parts = [each.whole for each in value.items(value.tag)]
    if not parts or chance.random() < 0.03:
        tag = chance.choice([value.tag, value.tag, 1, 2, 3, 4, 6, 0x17, 0x18, 0x30, 0x31, 0xA0])
        return der(tag, chance.choice([b"", value.content, mutate_bytes(value.content, chance)]))
    at = chance.randrange(len(parts))
    parts[at] = parts[at] * chance.choice([0, 2]) if chance.random() < 0.06 else mutate_der(parts[at], chance)
    return der(value.tag, *parts)


def mutate_json(value, chance):
    if not value or not isinstance(value, (dict, list)) or chance.random() < 0.1:
        return chance.choice(JSON_VALUES)
    at, value = chance.choice(list(value) if isinstance(value, dict) else range(len(value))), value.copy()
    value[at] = mutate_json(value[at], chance)
    if chance.random() < 0.05:
        del value[at]
    return value


def fuzz(parse, good, mutate, rounds):
    parse(good)
    chance, refused = random.Random(1), 0
    for _ in range(rounds):
        try:
            parse(mutate(good, chance))
        except KeelmarkError:
            refused += 1
    assert refused > rounds // 4


@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_der])
def test_timestamps(mutate, tmp_path):
    authority = Authority(tmp_path / "tsa", "RSA")
    good, roots = authority.stamp(b"message"), read_certificates(authority.root)
    real = Timestamp(good)

    def parse(data):
        token = Timestamp(data)
        token.claimed_signer()
        token.check(roots)
        assert (token.time, token.imprint) == (real.time, real.imprint)

    fuzz(parse, good, mutate, 2000)


def test_notes_proofs_requests_and_policies():
    log, witness = ToyLog(9), WitnessKey()
    note = witness.cosign(log.submission(0, 9).note, 1)
    policy = f"log {log.key}\nwitness a {witness.key} u\nwitness b {WitnessKey().key}\ngroup g 1 a b\nquorum g\n"
    for parse, good in [
        (lambda data: Checkpoint.parse(Note.parse(data).text), note.encode()),
        (lambda data: Key.parse(data.decode(errors="surrogateescape")), str(log.key).encode()),
        (TlogProof.parse, TlogProof(3, log.inclusion(3, 9), note).encode()),
        (lambda data: Submission.parse(data).checkpoint(), log.request(3, 9)),
        (lambda data: parse_heads(data, "heads"), note.encode() * 2),
        (lambda data: Policy.parse(data, "policy").quorum_met_by([witness.key]), policy.encode()),
    ]:
        fuzz(parse, good, mutate_bytes, 2000)


@pytest.mark.parametrize("version", [1, 2])
def test_sigstore_bundles_and_roots(version, tmp_path):
    rekor, key = Rekor(version), ec.generate_private_key(ec.SECP256R1())
    with scripted(rekor.answer) as server:
        bundle, _ = submit_to_rekor(Transport(), Service("rekor", server.url), key, b"message")
    root = rekor.trusted_root(Authority(tmp_path / "tsa"))
    logs, entry = parse_trusted_root(root)[0], RekorEntry(bundle)

    def mutate(data, chance):
        return json.dumps(mutate_json(json.loads(data), chance)).encode()

    fuzz(lambda data: RekorEntry(data).check_log(logs), bundle, mutate, 150)
    fuzz(lambda data: entry.check_log(parse_trusted_root(data)[0]), root, mutate, 150)
