"""Checks and seeds for what is hashed and signed."""

import json
import time
from functools import cache
from hashlib import sha256
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec

from keelmark import verify
from keelmark.anchor.services import Service
from keelmark.anchor.timestamping import submit_to_rekor
from keelmark.anchor.transport import Transport
from keelmark.export.bundle import seal
from keelmark.proof.checkpoint import Checkpoint, TlogProof
from keelmark.proof.line import build_body, build_header, build_stamp, encode_payload
from keelmark.proof.merkle import leaf_hash
from keelmark.proof.note import Note
from keelmark.proof.policy import Policy
from keelmark.proof.record import Record
from keelmark.proof.rfc3161 import Timestamp
from keelmark.proof.sigstore import RekorEntry, parse_trusted_root
from keelmark.proof.statements import Custody, Handover
from keelmark.store.log import StoreLog, rotate_key
from keelmark.store.store import Store
from keelmark.verify.manifest import MANIFEST_MEMBER, RECORDS_MEMBER, Manifest
from keelmark.verify.trust import read_certificates
from keelmark.witness.key import WitnessKey
from keelmark.witness.request import Submission
from support.anchoring import cosign_at
from support.authority import Authority
from support.bundles import members_of, pack
from support.planted import Agent, token
from support.rekor import Rekor
from support.services import scripted
from support.toy_log import ToyLog

LOG, WITNESS = ToyLog().grow(leaves=[leaf_hash(b"entry")] * 9), WitnessKey()
NOTE = WITNESS.cosign(LOG.submission(0, 9).note, 1)
PROOF = TlogProof(3, LOG.inclusion(3, 9), NOTE)
POLICY = f"log {LOG.key}\nwitness a {WITNESS.key} u\nwitness b {WitnessKey().key}\ngroup g 1 a b\nquorum g\n".encode()
STAMP = build_stamp("2027-01-01T10:00:00.000000Z", "test", "note")


def line_of(body, seq=0, stamp=STAMP, prev=bytes(32)):
    return build_header(seq, stamp, prev.hex().encode(), sha256(body).hexdigest().encode()) + body + b"\n"


def body_of(payload, meta=b""):
    return build_body(bytes(16), meta, encode_payload(payload)[0])


def check_record(data):
    """The input as a payload, which must read back, then as a line or a body."""
    written = Record(line_of(body_of(data)), 0)
    written.parse_body()
    assert written.payload() == data
    record = Record(data if data.startswith(b"{") else line_of(data), 0)
    record.parse_body()
    record.payload(), record.json()


def record_seeds():
    bodies = [body_of(each, b'{"newline":true}') for each in (b'{"a":[1,"b"]}', b"two\nlines", b"\xff")]
    return [*bodies, line_of(bodies[0])]


def check_note(data):
    note = Note.parse(data)
    assert Note.parse(note.encode()) == note
    checkpoint = Checkpoint.parse(note.text)
    assert Checkpoint.parse(checkpoint.text()) == checkpoint
    assert Checkpoint.open(note, LOG.key) == Checkpoint.parse(NOTE.text)
    note.signature_by(WITNESS.key)


def check_tlog_proof(data):
    proof = TlogProof.parse(data)
    assert TlogProof.parse(proof.encode()) == proof
    proof.check(b"entry", LOG.key)


def check_policy(data):
    Policy.parse(data, "policy").quorum_met_by([WITNESS.key])


def check_witness_request(data):
    submission = Submission.parse(data)
    submission.check_follows(submission.checkpoint(), 3, Checkpoint.parse(LOG.submission(0, 3).note.text).root)


@cache
def authority():
    """Its token, its roots, and itself."""
    made = Authority(Path("authority").absolute(), "RSA")
    return made.stamp(b"message"), read_certificates(made.root), made


def check_timestamp(data):
    good, roots, _ = authority()
    found, real = Timestamp(data), Timestamp(good)
    found.claimed_signer()
    found.check(roots)
    assert (found.time, found.imprint) == (real.time, real.imprint)


@cache
def rekor_files():
    """A bundle and its trusted root, for each version of Rekor."""
    files = []
    for rekor in (Rekor(1), Rekor(2)):
        with scripted(rekor.answer) as server:
            key = ec.generate_private_key(ec.SECP256R1())
            bundle, _ = submit_to_rekor(Transport(), Service("rekor", server.url), key, b"message")
        files.append((bundle, rekor.trusted_root(authority()[2])))
    return files


def check_sigstore_bundle(data):
    entry = RekorEntry(data)
    entry.check_subject(b"message")
    entry.check_log([log for _, root in rekor_files() for log in parse_trusted_root(root)[0]])


def check_sigstore_root(data):
    logs, _ = parse_trusted_root(data)
    RekorEntry(rekor_files()[len(data) % 2][0]).check_log(logs)


@cache
def sealed():
    """The members of a bundle with a masked copy, a handover, a cosignature and its log; its file; its signer."""
    store, path = Store(Path("sealed").absolute()), Path("sealed.zip")
    agent = Agent(store).prompt("Look.").call("env", f"TOKEN={token()}").end_turn()
    rotate_key(store)
    session = agent.finish()
    cosign_at(store, WITNESS, time.time())
    seal(session, path, with_log=True)
    return dict(members_of(path)), path.read_bytes(), StoreLog(store).current.signer()


def _verify(path):
    result = verify(path, key=[str(sealed()[2].key), str(WITNESS.key)])
    json.dumps(result.to_json())
    return result


def check_zip(data):
    Path("fuzzed.zip").write_bytes(data)
    if _verify("fuzzed.zip"):
        assert dict(members_of("fuzzed.zip")) == sealed()[0]


def check_member(data):
    """The first line names a member, and the rest replaces it. The manifest is signed again."""
    name, _, content = data.partition(b"\n")
    members, signer = sealed()[0] | {name.decode(errors="replace").strip("\0") or "x": content}, sealed()[2]
    members = {name: content for name, content in members.items() if content and name != MANIFEST_MEMBER}
    digests = {name: sha256(content).hexdigest() for name, content in members.items()}
    manifest = Manifest.open(sealed()[0][MANIFEST_MEMBER])._replace(members=digests)
    members[MANIFEST_MEMBER] = signer.sign(manifest.text()).encode()
    if _verify(pack(Path("fuzzed.zip"), members.items())):
        assert members[RECORDS_MEMBER] == sealed()[0][RECORDS_MEMBER]


def member_seeds():
    return [b"%b\n%b" % (name.encode(), content) for name, content in sealed()[0].items() if name != "verify.py"]


def check_statement(data):
    """A manifest, a handover or a custody note, under a good signature."""
    note = sealed()[2].sign(data.decode(errors="replace"))
    if data.startswith(b"keelmark manifest"):
        _verify(pack(Path("fuzzed.zip"), (sealed()[0] | {MANIFEST_MEMBER: note.encode()}).items()))
    else:
        name = "custody.note" if data.startswith(b"keelmark custody") else _handover_name()
        check_member(b"%b\n%b" % (name.encode(), note.encode()))


def _handover_name():
    return next(name for name in sealed()[0] if name.startswith("handovers/"))


def statement_seeds():
    members, _, signer = sealed()
    handover = Handover.open(Note.parse(members[_handover_name()]))._replace(lost={"0" * 64: 3})
    statements = Manifest.open(members[MANIFEST_MEMBER]), handover, Custody(signer.key, signer.key)
    return [each.text().encode() for each in statements]
