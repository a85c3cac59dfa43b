"""What lifts a session to D3 and D4, and what must not."""

import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from keelmark import verify
from keelmark.capture.example_agent import ScriptedAgent, record_example
from keelmark.capture.settle import settle
from keelmark.proof.checkpoint import TlogProof
from keelmark.proof.note import Note
from keelmark.proof.rfc3161 import Timestamp
from keelmark.store.check import StoreCheck
from keelmark.store.heads import add_head
from keelmark.store.log import StoreLog, rotate_key
from keelmark.verify.trust import Trust
from keelmark.witness.key import WitnessKey
from support.anchoring import anchor, cosign_at, member, reseal, sealed, signer_of
from support.authority import Authority
from support.bundles import members_of
from support.cli import eventually, keelmark, keelmark_json
from support.ledgers import append, check
from support.outside import tool
from support.rigs.claude_code import CLIENT, run_claude, write_settings


def judged(session, *keys, **options):
    """The result for a bundle, once it is known that the store gives the same."""
    trusted = [signer_of(session.store), *(str(each.key) for each in keys)]
    result = verify(sealed(session), key=trusted, **options)
    in_store = StoreCheck(session.store, Trust.given(trusted, options.get("trust"), options.get("tsa_ca", ())))
    for name in ("verdict", "grade", "proven_time", "anchored_records", "anchors", "caps"):
        assert getattr(in_store.check(session), name) == getattr(result, name)
    return result


def test_a_real_claude_code_session_goes_from_d2_to_d4(store, home, tsa, witness):
    write_settings(home)
    keelmark("init", "--agent", "claude-code", "--yes")
    script = {"main": [{"calls": [{"name": "Bash", "input": {"command": "echo hello"}}]}]}
    run_claude(tool(CLIENT), {"files": {}, "runs": [{"prompt": "Go. [script:main]"}], "scripts": script}, home)
    [session] = store.sessions()
    eventually(lambda: check(session).grade == "D2")

    late = WitnessKey()
    cosign_at(store, late, time.time() + 7200)
    assert judged(session, late).grade == "D3"
    keelmark("anchor", "--tsa", tsa.url, "--witness", witness.url, "--once")
    assert judged(session).grade == "D2"
    assert judged(session, witness).grade == judged(session, tsa_ca=[tsa.root]).grade == "D4"

    zipfile.ZipFile("evidence.zip").extractall("unpacked")
    [token] = Path("unpacked").glob("anchors/*/*.tsr")
    command = ["openssl", "ts", "-verify", "-in", token, "-data", token.with_name("checkpoint"), "-CAfile", tsa.root]
    assert subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.parametrize("version", ["3.9", "ours"])
def test_the_one_file_verifier_prints_the_same(version, store, session, tsa, witness):
    python = tool("python3.9/env/bin/python") if version == "3.9" else sys.executable
    anchor(store, "tsa", tsa.url)
    anchor(store, "witness", witness.url)
    zipfile.ZipFile(sealed(session, with_log=True)).extract("verify.py")
    Path("policy").write_text(f"log {signer_of(store)}\nwitness w {witness.key}\nquorum w\n")
    for status, expected, *arguments in [
        (0, "says Test TSA", "--key", signer_of(store), "--tsa-ca", tsa.root, "--min-grade", "D4"),
        (0, '"grade": "D4"', "--trust", "policy", "--json"),
        (3, "Every record existed by", "--tsa-ca", tsa.root),
    ]:
        command = [python, "-I", "-S", "verify.py", "evidence.zip", *arguments]
        done = subprocess.run(command, env={}, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, "") and expected in done.stdout
        assert done.stdout == keelmark("verify", "evidence.zip", *arguments, status=status).stdout


def test_an_untrusted_or_self_made_anchor_lifts_nothing(store, session, tsa, witness, tmp_path):
    anchor(store, "tsa", tsa.url)
    anchor(store, "witness", witness.url)
    result = judged(session, WitnessKey(witness.key.name), tsa_ca=[Authority(tmp_path / "real").root])
    assert (result.verdict, result.grade, result.proven_time) == ("verified", "D2", None)
    assert {each.reason for each in result.anchors} == {
        "you have not said that you trust its key",
        "the certificate of Test CA is not signed by the key of Test Root",
    }


@pytest.mark.parametrize("rotated", [False, True])
def test_the_sealers_own_key_lifts_nothing(rotated, store, session):
    own = WitnessKey("notary.example", StoreLog(store).current.signer()._private.private_bytes_raw())
    if rotated:
        rotate_key(store)
        sealed(session)
    cosign_at(store, own, time.time())
    result = judged(session, own)
    assert (result.grade, result.anchors[0].reason) == ("D2", "its key is the sealer's own")


def test_an_edited_or_borrowed_anchor_is_caught(store, session, tsa, witness, tmp_path):
    anchor(store, "tsa", tsa.url)
    anchor(store, "witness", witness.url)
    bundle, other = sealed(session), record_example(store, tmp_path)
    anchor(store, "tsa", tsa.url)
    anchor(store, "witness", witness.url)
    others = dict(members_of(sealed(other, "other.zip")))

    def token_time(members):
        token = members[name := member(members, ".tsr")]
        day = time.strftime("%Y%m%d%H", time.gmtime(Timestamp(token).stated_time)).encode()
        members[name] = token.replace(day, b"2020" + day[4:])

    def cosignature(change):
        def edit(members):
            proof = TlogProof.parse(members[name := member(members, ".tlog-proof")])
            line = witness.key.name, witness.key.id
            note = Note(proof.note.text, proof.note.signatures | {line: change(proof.note.signatures[line], line)})
            members[name] = proof._replace(note=note).encode()

        return edit

    def borrow(*endings):
        return lambda members: members.update({member(members, it): others[member(others, it)] for it in endings})

    other_note = TlogProof.parse(others[member(others, ".tlog-proof")]).note
    for edit, reason in [
        (token_time, "the timestamp was changed after it was signed"),
        (cosignature(lambda old, _: (1).to_bytes(8) + old[8:]), f"the signature by {witness.key.name} is not valid"),
        (cosignature(lambda _, line: other_note.signatures[line]), f"the signature by {witness.key.name} is not valid"),
        (borrow(".tsr"), "the timestamp is for something else"),
        (borrow(".tsr", "/checkpoint"), "is not the one that holds its head"),
        (borrow(".tsr", "/checkpoint", ".tlog-proof"), "the inclusion proof does not lead to the root"),
        (borrow(".tsr", "/checkpoint", ".tlog-proof", "/head"), "is not for the records in this bundle"),
        (lambda members: members.pop(member(members, "/head")), "lacks its checkpoint, its head"),
    ]:
        result = verify(reseal(store, bundle, edit), key=[signer_of(store), str(witness.key)], tsa_ca=tsa.root)
        assert (result.verdict, result.grade, result.proven_time) == ("tampered", "D0", None)
        assert reason in result.failure


def test_an_anchor_covers_only_the_records_before_it(store, tmp_path):
    agent, key = ScriptedAgent(store, tmp_path), WitnessKey()
    agent.prompt("Start.")
    settle(agent.session)
    early = agent.session.size()
    cosign_at(store, key, time.time())
    result = judged(agent.finish("Done."), key)
    assert (result.grade, result.anchored_records, result.proven_time) == ("D2", early, None)
    assert result.caps[0].reason == f"No trusted anchor covers the records from {early} on."


@pytest.mark.parametrize(
    ("delay", "grade", "reason"), [(3000, "D4", ""), (3700, "D3", "hour before"), (-4200, "D3", "hour after")]
)
def test_timely_means_within_an_hour_either_way(delay, grade, reason, store, session):
    cosign_at(store, key := WitnessKey(), time.time() + delay)
    result = judged(session, key)
    assert result.grade == grade and reason in "".join(cap.reason for cap in result.caps)


def test_anchors_do_not_lift_an_incomplete_session_but_prove_its_time(store):
    append(session := store.session("plain"), "hello")
    add_head(session)
    cosign_at(store, key := WitnessKey(), 1_900_000_000)
    result = judged(session, key)
    assert (result.grade, result.proven_time) == ("D1", "2030-03-17T17:46:40Z")


def test_a_quorum_is_demanded_and_its_last_member_sets_the_time(store, session):
    one, two, now = WitnessKey(), WitnessKey(), time.time()
    Path("policy").write_text(f"witness a {one.key}\nwitness b {two.key}\ngroup both all a b\nquorum both\n")
    cosign_at(store, one, now, "1" * 8)
    result = judged(session, trust="policy")
    assert (result.verdict, result.grade) == ("rejected", "D2") and "witnesses" in result.failure
    cosign_at(store, two, now + 7200, "2" * 8)
    result = judged(session, trust="policy")
    assert (result.verdict, result.grade) == ("verified", "D3")


def test_anchors_outlive_a_change_of_key(store, session):
    cosign_at(store, key := WitnessKey(), time.time())
    rotate_key(store)
    assert judged(session, key).grade == "D4"


def test_a_long_session_stays_timely_with_a_few_anchors_an_hour(store, tmp_path, monkeypatch):
    clock, key = [time.time()], WitnessKey()
    monkeypatch.setattr(time, "time_ns", lambda: int(clock[0] * 1e9))
    agent = ScriptedAgent(store, tmp_path)
    for turn in range(60):  # Five hours of work, with a night in the middle.
        agent.prompt(f"Turn {turn}.")
        settle(agent.session)
        cosign_at(store, key, clock[0] + 2)
        clock[0] += 50_000 if turn == 33 else 300
    session = agent.finish("Done.")
    cosign_at(store, key, clock[0] + 2)
    result = judged(session, key)
    assert result.grade == "D4" and 6 <= len(result.anchors) <= 9
    assert result.anchors[0].time[:13] != result.anchors[-1].time[:13]


def test_trust_adds_and_removes_each_kind(store, session, tsa, witness):
    anchor(store, "tsa", tsa.url)
    anchor(store, "witness", witness.url)
    Path("witness.vkey").write_text(f"\ufeff{witness.key}\r\n")
    Path("saved.pem").write_bytes(b"\xef\xbb\xbf# ours\r\n" + tsa.root.read_bytes().replace(b"\n", b"\r\n"))
    for given in ("saved.pem", "witness.vkey"):
        assert "You now trust" in keelmark("trust", "add", given).stdout
        assert check(session).grade == "D4"
        listed = keelmark_json("trust")
        keelmark("trust", "remove", *listed["witnesses"], *(root["id"][:16] for root in listed["roots"]))
        assert check(session).grade == "D2"
    assert "BEGIN CERTIFICATE" in keelmark("trust", "add", tsa.authority.folder / "tsa.key", status=2).stderr
