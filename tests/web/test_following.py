"""Following a running session reads only what is new, and says just what a fresh reading would."""

import json
import shutil
import threading
import time
from pathlib import Path

import pytest

from keelmark.capture.conformance.fixture import Fixture
from keelmark.capture.conformance.suite import FIXTURES
from keelmark.index.evidence import StoredSession
from keelmark.proof.line import encode_payload
from keelmark.proof.record import withhold
from keelmark.sources.registry import SOURCES, source_named
from keelmark.store import segments
from keelmark.store.log import rotate_key
from keelmark.store.segments import list_segments, rotate, segment_lines, write_segment
from keelmark.verify.api import load_trust
from keelmark.verify.trust import Trust
from keelmark.web import watching
from keelmark.web.follower import Follower
from keelmark.web.reader import Reader
from keelmark.web.snapshot import LONG_RECORDS
from keelmark.witness.key import WitnessKey
from support import cli
from support.anchoring import cosign_at, signer_of
from support.ledgers import append
from support.planted import Agent, noise, token
from support.replay import edit_by_hand, long_session


def as_json(events):
    return json.dumps([event.to_json() for event in events], sort_keys=True)


def started(session):
    follower = Follower(session)
    assert follower.verify(load_trust()).intact
    follower.events()
    return follower


def assert_as_if_fresh(follower, result, trust):
    fresh = StoredSession(follower.evidence.session)
    assert result.to_json() == fresh.verify(trust).to_json()
    assert as_json(follower.events()) == as_json(fresh.events())


@pytest.mark.parametrize("source", [name for name in SOURCES if source_named(name).capabilities.live_capture])
def test_every_live_source_can_be_followed_piece_by_piece(store, source):
    cases = [Fixture(case, Path.cwd()) for case in sorted(FIXTURES.glob(f"{source}/*/"))]
    caught_up = 0
    for outcome in (each for case in cases for each in case.sessions):
        lines, session = [record.line for record in outcome.records], store.session(outcome.result.session)
        has_pieces = any("offset" in each.meta and "newline" not in each.meta for each in outcome.records)
        session.folder.mkdir(parents=True, exist_ok=True)
        (session.folder / "ledger.jsonl").write_bytes(lines[0])
        follower = started(session)
        for size in [*range(2, len(lines), 1 + len(lines) // 8), len(lines)]:
            earlier = follower.events()
            before = as_json(earlier)
            (session.folder / "ledger.jsonl").write_bytes(b"".join(lines[:size]))
            if (result := follower.catch_up(Trust())) is None:
                assert has_pieces or "session.end" in [event.kind for event in earlier]
                follower = started(session)
                continue
            caught_up += 1
            assert_as_if_fresh(follower, result, Trust())
            assert as_json(earlier) == before
    assert caught_up


def test_heads_anchors_rotations_and_known_secrets_are_taken_in(store):
    agent, witness = Agent(store).prompt("Go.").call("env", f"TOKEN={token()}").end_turn(), WitnessKey()
    follower, trust = started(agent.session), Trust.given([signer_of(store), str(witness.key)], None)
    for step in (
        lambda: agent.prompt("On.").call(f"echo {token()}", "ok"),
        agent.end_turn,
        lambda: cosign_at(store, witness, time.time()),
        lambda: rotate(agent.session.appender("claude-code")),
        lambda: rotate_key(store),
        agent.finish,
        lambda: cosign_at(store, witness, time.time()),
    ):
        step()
        result = follower.catch_up(trust)
        assert_as_if_fresh(follower, result, trust)
    assert (result.verdict, result.grade) == ("verified", "D4") and token() not in as_json(follower.events())


def test_a_session_that_had_ended_takes_in_anchors_and_is_read_again_if_it_is_resumed(store):
    agent, witness = Agent(store).prompt("Go.").call("env", f"TOKEN={token()}"), WitnessKey()
    follower, trust = started(agent.finish()), Trust.given([signer_of(store), str(witness.key)], None)
    cosign_at(store, witness, time.time())
    assert_as_if_fresh(follower, follower.verify_again(trust), trust)
    agent.prompt("Again.")
    assert follower.catch_up(trust) is None


def test_an_import_into_a_running_session_takes_a_new_reading(store):
    follower = started(Agent(store).prompt("Go.").session)
    append(follower.evidence.session, {"name": "a span"}, source="otel", kind="span")
    assert follower.catch_up(Trust()) is None


def test_another_process_reads_a_long_session_masked(store, monkeypatch):
    monkeypatch.setattr("keelmark.web.growing_pass.MANY_RECORDS", 0)
    monkeypatch.setattr("keelmark.web.growing_pass.read_masked", None)
    agent = Agent(store).prompt("Go.").call("env", f"TOKEN={token()}").end_turn()
    follower = started(agent.session)
    agent.call(f"echo {token()}", "ok")
    assert_as_if_fresh(follower, follower.catch_up(Trust()), Trust())
    assert "TOKEN=****" in as_json(follower.events())


def test_rows_are_not_taken_from_records_that_changed_after_the_verdict(store):
    session = Agent(store).prompt("Go.").call("env", f"TOKEN={token()}").session
    follower = Follower(session)
    assert follower.verify(Trust()).intact
    edit_by_hand(session, b"Go.", b"No.")
    assert "No." not in as_json(follower.events()) and "record 1" in follower.evidence.damage


def rewrite(path, change):
    lines = change(list(segment_lines(path)) if path.suffix == ".zst" else path.read_bytes().splitlines(True))
    (write_segment if path.suffix == ".zst" else Path.write_bytes)(path, b"".join(lines))


def sign_another_history(session, files):
    """The log then has a true head, of other records than the follower read."""
    kept, size = files[-1].read_bytes(), len(files[-1].read_bytes().splitlines())
    rewrite(files[-1], lambda lines: lines[: size - 1])
    append(session, {"other": 1})
    cli.keelmark("sign", session.id)
    for path in set(session.folder.glob("*.zst")) - set(files):
        path.unlink()
    files[-1].write_bytes(kept)


def slip_in_a_segment(session, files):
    first, lines = list_segments(session.folder)[-1][0], list(segment_lines(files[-2]))
    write_segment(session.folder / f"{first + 1:015}.jsonl.zst", b"".join(lines[1:]))


EDITS = {
    "old segment": lambda session, files: edit_by_hand(session, b"answer 1", b"answer X"),
    "live file": lambda session, files: edit_by_hand(session, b"unsigned", b"UNSIGNED"),
    "withheld": lambda session, files: rewrite(files[0], lambda lines: [withhold(lines[0], "erased"), *lines[1:]]),
    "lost segment": lambda session, files: files[1].unlink(),
    "lost last segment": lambda session, files: files[-2].unlink(),
    "extra segment": slip_in_a_segment,
    "lost line": lambda session, files: rewrite(files[-1], lambda lines: lines[1:]),
    "false overlap": lambda session, files: rewrite(
        files[-1], lambda lines: [each.replace(b"answer", b"ANSWER") for each in session.lines()][:-3] + lines[-3:]
    ),
    "bad new line": lambda session, files: rewrite(files[-1], lambda lines: [*lines, lines[-1]]),
    "other history": sign_another_history,
    "log": lambda session, files: (session.store.path / "log/1/heads").write_bytes(b""),
    "folder": lambda session, files: shutil.rmtree(session.folder),
}


@pytest.mark.parametrize("edit", EDITS)
def test_no_edit_gets_past_it(store, monkeypatch, edit):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 3000)
    session = long_session(store, 12)
    rotate(session.appender("sdk"))
    add_call(session, "it goes on")
    append(session, {"unsigned": 1}, {"unsigned": 2}, source="sdk")
    files = [*(path for _, path in list_segments(session.folder)), session.folder / "ledger.jsonl"]
    follower = started(session)
    assert len(files) > 3 and follower.catch_up(load_trust()).intact
    EDITS[edit](session, files)
    assert follower.catch_up(load_trust()) is None
    assert Follower(session).verify(load_trust()).verdict == "tampered"


def test_a_new_secret_is_masked_in_the_rows_that_were_there_before(store, api):
    password = noise(14)
    agent = Agent(store).prompt("Go.").call(f"login {password}", "ok")
    assert password in json.dumps(api.rows(agent.session.id))
    agent.call("env", f"DB_PASSWORD={password}")
    assert password not in json.dumps(api.rows(agent.session.id))


def test_a_secret_that_spans_an_old_and_a_new_piece_of_a_file_takes_a_new_reading(store):
    session = Agent(store).prompt("Go.").session
    appender = session.appender("claude-code")

    def add_piece(text, offset):
        meta = json.dumps({"file": "side.txt", "offset": offset}).encode()
        appender.append([appender.entry("file", encode_payload(text.encode())[0], meta)])

    add_piece(token()[:20], 0)
    follower = started(session)
    add_piece(token()[20:], 20)
    assert follower.catch_up(load_trust()) is None


def add_call(session, query):
    append(session, {"call_id": query, "tool": "lookup", "input": {"query": query}}, source="sdk", kind="tool.call")


def test_a_long_session_grows_without_a_second_reading_and_its_analysis_follows(store, api, monkeypatch):
    monkeypatch.setattr(watching, "ANALYSIS_REST", 1e6)
    monkeypatch.setattr(watching, "_WATCHED_SECONDS", 600)
    session = long_session(store, LONG_RECORDS // 2 + 5, first="see https://docs.example/setup")
    add_call(session, "it goes on")
    before, size = api.state(session.id), session.size()
    monkeypatch.setattr(Follower, "verify", None)
    add_call(session, "https://docs.example/setup")
    state = api.state(session.id)
    assert (state["rows"], state["verdict"]["records"]) == (before["rows"] + 1, size + 1)
    assert (before["analysed_up_to"], state["analysed_up_to"]) == (None, size - 1)
    [flow] = api.get("session/why", key=session.id, ref=size)["flows"]
    assert flow["origins"][0]["seq"] < 5 and api.state(session.id)["analysed_up_to"] is None


def test_an_edit_turns_the_badge_while_a_long_session_is_still_being_analysed(store, api, monkeypatch):
    session, go_on, analyse = long_session(store, LONG_RECORDS // 2 + 9), threading.Event(), Reader.analyse
    monkeypatch.setattr(Reader, "analyse", lambda *given: go_on.wait(60) and analyse(*given))

    def verdict():
        return (api.get("session/state", key=session.id).get("verdict") or {}).get("verdict")

    try:
        cli.eventually(lambda: verdict() == "verified")
        edit_by_hand(session, b"answer 1005", b"answer XXXX")
        cli.eventually(lambda: verdict() == "tampered")
    finally:
        go_on.set()
