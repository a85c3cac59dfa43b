"""Real Rekor entries are verified. Submitting is tried only against stand-ins, with cosign as the judge."""

import json
import subprocess
import zipfile
from base64 import b64decode
from hashlib import sha256, sha512
from pathlib import Path

import jsonschema
import pytest

from keelmark import verify
from keelmark.anchor.services import Service
from keelmark.anchor.submit import anchor_store
from keelmark.anchor.timestamping import entry_of_v1
from keelmark.anchor.transport import Transport
from keelmark.proof.errors import TamperedError, UntrustedError
from keelmark.proof.sigstore import ED25519_KEY_PREFIX, RekorEntry, parse_trusted_root
from keelmark.proof.spelling import to_base64
from support.anchoring import anchor, member, reseal, sealed, signer_of
from support.cli import eventually, keelmark
from support.outside import shared, tool
from support.rekor import Rekor, trusted_root
from support.services import scripted, witness_command
from support.toy_log import ToyLog


def bundle_of(entry):
    return json.dumps({"verificationMaterial": {"tlogEntries": [entry]}}).encode()


def test_every_real_entry_verifies_under_its_log_alone():
    vectors = shared("vectors/rekor")
    logs = [log for path in vectors.rglob("*trusted_root.json") for log in parse_trusted_root(path.read_bytes())[0]]
    bundles = {path.parent.name: path.read_bytes() for path in vectors.glob("bundles/*/bundle.sigstore.json")}
    bundles["v1"] = bundle_of(entry_of_v1(json.loads((vectors / "responses/v1-staging.json").read_bytes())))
    bundles["v2"] = bundle_of(json.loads((vectors / "responses/v2-staging.json").read_bytes()))
    assert len(bundles) == 12
    for name, bundle in bundles.items():
        entry = RekorEntry(bundle)
        log, seconds = entry.check_log(logs)
        assert (seconds is None) == (entry.version == 2), name
        if "happy-path" in name and "dsse" not in name:
            entry.check_subject((vectors / "a.txt").read_bytes())
        with pytest.raises(UntrustedError, match="in no Sigstore root"):
            entry.check_log([each for each in logs if each.log_id != log.log_id])


def test_an_ed25519ph_entry():
    """The key, message and signature are those of RFC 8032, section 7.3."""
    public = bytes.fromhex("ec172b93ad5e563bf4932c70e1245034c35467ef2efd4d64ebf819683467e2bf")
    signature = bytes.fromhex(
        "98a70222f0b8121aa9d30f813d683f809e462b469c7ff87639499bb94e6dae41"
        "31f85042463c2a355a2003d062adf5aaa10b8c61e636062aaad11c2a26083406"
    )
    rekor, key = Rekor(2), {"publicKey": {"rawBytes": to_base64(ED25519_KEY_PREFIX + public)}}

    def entry_for(message):
        signed = {"content": to_base64(signature), "verifier": key | {"keyDetails": "PKIX_ED25519_PH"}}
        request = {"digest": to_base64(sha512(message).digest()), "signature": signed}
        return RekorEntry(bundle_of(rekor._v2({"hashedRekordRequestV002": request})))

    entry_for(b"abc").check_subject(b"abc")
    assert entry_for(b"abc").check_log(parse_trusted_root(rekor.trusted_root())[0])
    with pytest.raises(TamperedError, match="signature in the Rekor entry is not valid"):
        entry_for(b"abd")


def cosign_accepts(key, bundle, subject, *options):
    command = [tool("cosign/env/bin/cosign"), "verify-blob", "--key", key, "--trusted-root", "root.json", *options]
    return subprocess.run([*command, "--bundle", bundle, subject], capture_output=True).returncode == 0


@pytest.mark.parametrize(("version", "grade"), [(1, "D4"), (2, "D3")])
def test_an_entry_lifts_the_grade_and_cosign_accepts_it(version, grade, store, session, tsa):
    rekor = Rekor(version)
    Path("root.json").write_bytes(rekor.trusted_root())
    with scripted(rekor.answer) as server:
        outcomes = anchor_store(store, [Service("rekor", server.url), Service("tsa", tsa.url)], Transport())
    assert [each.state for each in outcomes] == ["anchored"] * 2 and outcomes[0].service.version == version
    bundle = sealed(session)
    assert verify(bundle, key=signer_of(store), sigstore_root="root.json").grade == grade
    keelmark("trust", "add", "root.json")
    assert verify(bundle).grade == grade

    Path("other.json").write_bytes(Rekor(version).trusted_root())
    Path("closed.json").write_bytes(rekor.trusted_root(valid_for={"end": "2021-01-01T00:00:00Z"}))
    assert [verify(bundle, sigstore_root=name).grade for name in ("other.json", "closed.json")] == ["D2", "D2"]

    Path("root.json").write_bytes(rekor.trusted_root(tsa.authority))
    zipfile.ZipFile(bundle).extractall("unpacked")
    [entry] = Path("unpacked").glob("anchors/*/*.sigstore.json")
    options = ["--use-signed-timestamps"] * (version == 2)
    assert cosign_accepts(store.path / "rekor.pub", entry, entry.with_name("checkpoint"), *options)
    assert not cosign_accepts(store.path / "rekor.pub", entry, entry.with_name("head"), *options)


def test_an_edited_time_or_proof_is_caught(store, session):
    Path("root.json").write_bytes((rekor := Rekor(1)).trusted_root())
    with scripted(rekor.answer) as server:
        anchor(store, "rekor", server.url)
    for change, reason in [
        (lambda entry: entry.update(integratedTime="1700000000"), "time is not signed by rekor.test"),
        (lambda entry: entry["inclusionProof"].update(logIndex="4"), "does not lead to the root"),
    ]:

        def edit(members, change=change):
            whole = json.loads(members[name := member(members, ".json")])
            change(whole["verificationMaterial"]["tlogEntries"][0])
            members[name] = json.dumps(whole).encode()

        assert reason in verify(reseal(store, sealed(session), edit), sigstore_root="root.json").failure


def test_requests_match_rekors_own_schemas(store, session):
    with scripted(Rekor(2).answer) as server:
        anchor(store, "rekor", server.url)
    first, second = (json.loads(each.body) for each in server.asked)
    v1 = json.loads(shared("vectors/rekor-api/v1/hashedrekord_v0_0_1_schema.json").read_text())
    jsonschema.Draft7Validator(v1).validate(first["spec"])
    definitions = json.loads(shared("vectors/rekor-api/v2/rekor_service.swagger.json").read_text())["definitions"]
    # It marks both sides of an either-or as required, so only the names and types are checked.
    closed = {name: each | {"additionalProperties": False, "required": []} for name, each in definitions.items()}
    request = next(each for name, each in closed.items() if name.endswith("CreateEntryRequest"))
    jsonschema.Draft4Validator(request | {"definitions": closed}).validate(second)


SIGSTORE_MOCK = """
const {initializeTLog, rekorHandler} = require('@sigstore/mock');
const keys = require('crypto').generateKeyPairSync('ec', {namedCurve: 'P-256'});
initializeTLog('https://rekor.test', keys).then(log => {
  const server = require('http').createServer(async (request, reply) => {
    const answer = await rekorHandler(log).fn(await require('stream/consumers').text(request));
    reply.writeHead(answer.statusCode).end(answer.response);
  }).listen(0, '127.0.0.1', () =>
    console.log(server.address().port, keys.publicKey.export({type: 'spki', format: 'der'}).toString('base64')));
});
"""


def test_the_witness_logs_its_heads_in_sigstores_own_mock(tmp_path):
    options = {"cwd": tool("sigstore-mock"), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", "-e", SIGSTORE_MOCK], **options) as mock:
        try:
            port, key = mock.stdout.readline().split()
            Path("root.json").write_bytes(trusted_root(b64decode(key), sha256(b64decode(key)).digest(), 1))
            publishing = ["--publish-rekor", f"http://127.0.0.1:{port}", "--publish-every", "0.1"]
            with witness_command(data := tmp_path / "data", *publishing) as witness:
                ToyLog(1).send(witness.url, 0, 1)
                [bundle] = eventually(lambda: list(data.glob("anchors/*.sigstore.json")))
        finally:
            mock.kill()
    assert RekorEntry(bundle.read_bytes()).check_log(parse_trusted_root(Path("root.json").read_bytes())[0])
    assert cosign_accepts(data / "rekor.pub", bundle, data / "anchors/1.checkpoint")
