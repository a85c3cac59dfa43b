"""Seeded mutations of good input. A parser may accept or raise a KeelmarkError, and nothing else."""

import random

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from fuzz.mutations import mutate_bytes, mutate_der, mutate_json

from keelmark.anchor.services import Service
from keelmark.anchor.timestamping import submit_to_rekor
from keelmark.anchor.transport import Transport
from keelmark.anchor.witness_log import parse_heads
from keelmark.proof.checkpoint import Checkpoint, TlogProof
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.note import Key, Note
from keelmark.proof.policy import Policy
from keelmark.proof.rfc3161 import Timestamp
from keelmark.proof.sigstore import RekorEntry, parse_trusted_root
from keelmark.verify.trust import read_certificates
from keelmark.witness.key import WitnessKey
from keelmark.witness.request import Submission
from support.authority import Authority
from support.rekor import Rekor
from support.services import scripted
from support.toy_log import ToyLog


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

    fuzz(lambda data: RekorEntry(data).check_log(logs), bundle, mutate_json, 150)
    fuzz(lambda data: entry.check_log(parse_trusted_root(data)[0]), root, mutate_json, 150)
