import json
from pathlib import Path

import pytest

from keelmark.export.bundle import seal
from keelmark.proof.errors import KeelmarkError
from keelmark.session.evidence import SealedBundle, StoredSession, open_evidence
from keelmark.session.glimpse import Opening
from keelmark.store.erasure.erase import erase
from keelmark.store.erasure.plan import Request
from keelmark.store.secrets.register import SECRETS_CACHE
from keelmark.verify.api import load_trust
from support.planted import Agent, noise, token

PASSWORD = noise(14)


@pytest.fixture
def agent(store, monkeypatch):
    monkeypatch.setattr("keelmark.store.secrets.cover.MIN_REMEMBERED_BYTES", 0)
    agent = Agent(store).prompt("Deploy for jo@example.test")
    return agent.call("cat .env", f"jo@example.test\nDB_PASSWORD={PASSWORD}\n").call("echo", PASSWORD).end_turn()


def shown(evidence):
    return json.dumps([event.to_json() for event in evidence.events()])


def test_verifying_yields_the_events_without_another_reading(agent):
    evidence, seen = StoredSession(agent.finish(), include_secrets=True), []
    evidence.watch = seen.append
    result = evidence.read_verified(load_trust())
    assert shown(evidence) == shown(StoredSession(agent.session, include_secrets=True))
    assert result.verdict == "verified" and len(seen) == result.records


def test_what_was_signed_since_the_survey_is_verified_and_masked(agent):
    evidence = StoredSession(agent.session)
    assert evidence.masker.values
    agent.call("cat token", token()).end_turn()
    assert evidence.read_verified(load_trust()).records == agent.session.size()
    assert "cat token" in (text := shown(evidence)) and token() not in text


def test_an_erasure_after_the_survey_reveals_no_secret(agent, monkeypatch):
    with monkeypatch.context() as cut_off, pytest.raises(ZeroDivisionError):
        cut_off.setattr("keelmark.store.erasure.erase._rewrite_segments", lambda *_: 1 / 0)
        erase(agent.session, Request(values=["jo@example.test"]))
    evidence = StoredSession(agent.session)
    assert PASSWORD not in shown(evidence)
    erase(agent.session, Request(values=["jo@example.test"]))
    assert "DB_PASSWORD" in (text := shown(evidence)) and PASSWORD not in text and "jo@" not in text


def test_an_erasure_that_overtakes_a_reader_is_not_taken_for_tampering(agent):
    evidence = StoredSession(agent.session)
    assert evidence.masker.values
    erase(agent.session, Request(values=["jo@example.test"]))
    assert "jo@" not in (text := shown(evidence)) and PASSWORD not in text and not evidence.damage


def test_a_memory_that_is_damaged_but_still_json_is_not_believed(agent):
    cache = agent.session.store.path / SECRETS_CACHE
    cache.write_bytes(cache.read_bytes().replace(PASSWORD.encode().hex().encode(), b"00" * 14))
    assert PASSWORD not in shown(StoredSession(agent.session))


def test_a_bundle_that_is_replaced_after_the_survey_is_not_shown(agent):
    seal(agent.session, Path("b.zip"))
    evidence = SealedBundle("b.zip")
    assert not evidence.has_masking
    seal(agent.session, Path("b.zip"), include_secrets=True)
    with pytest.raises(KeelmarkError, match="was replaced while it was being read"):
        evidence.events()


def test_a_file_with_the_name_of_a_session_is_taken_only_if_it_is_a_zip(agent, store):
    Path("last").write_text("notes")
    assert open_evidence("last", str(store.path)).id == agent.session.id
    with pytest.raises(KeelmarkError, match="not a zip file"):
        open_evidence("./last", str(store.path)).events()
    seal(agent.session, Path("last"))
    assert isinstance(open_evidence("last", str(store.path)), SealedBundle)


@pytest.mark.parametrize("include_secrets", [False, True])
def test_a_bundles_opening_masks_what_only_a_later_record_gives_away(store, include_secrets):
    agent = Agent(store).prompt(f"Try {PASSWORD}").call("ls", "cart.py").call("cat .env", f"DB_PASSWORD={PASSWORD}")
    seal(agent.finish(), Path("b.zip"), include_secrets=include_secrets)
    whole = SealedBundle("b.zip")
    opening = Opening(whole, 4)
    assert not opening.is_all and "DB_PASSWORD" not in shown(opening) and PASSWORD not in shown(opening)


def test_a_number_that_json_cannot_spell_again_does_not_spoil_a_masked_record(store):
    session = store.session("s")
    appender = session.appender("sdk")
    appender.append([appender.entry("note", b'"text":"%b"' % token().encode(), b'{"size":1e999}')])
    evidence = StoredSession(session)
    assert token() not in shown(evidence) and not evidence.damage
