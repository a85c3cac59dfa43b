import json
from pathlib import Path

import pytest

from keelmark.export.bundle import seal
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.head import Chain
from keelmark.session import InBundle, InStore, locate, locations, read
from keelmark.session.reader import read_opening
from keelmark.store.erasure.erase import erase
from keelmark.store.erasure.plan import ErasureTarget
from keelmark.store.secrets.cache import SECRETS_CACHE
from keelmark.verify.trust import Trust
from keelmark.verify.user_trust import load_trust
from support.planted import Agent, noise, token

PASSWORD = noise(14)


@pytest.fixture
def agent(store, monkeypatch):
    monkeypatch.setattr("keelmark.store.secrets.copies.MIN_REMEMBERED_BYTES", 0)
    agent = Agent(store).prompt("Deploy for jo@example.test")
    return agent.call("cat .env", f"jo@example.test\nDB_PASSWORD={PASSWORD}\n").call("echo", PASSWORD).end_turn()


def shown(reading):
    return json.dumps([event.to_json() for event in reading.events])


def after_the_first_survey(monkeypatch, happening):
    """Makes something happen once, between the search for secrets and the reading of the records."""
    survey, waiting = locations.survey_session, [happening]

    def survey_and_wait(session):
        found = survey(session)
        if waiting:
            waiting.pop()()
        return found

    monkeypatch.setattr(locations, "survey_session", survey_and_wait)


def test_verifying_yields_the_events_without_another_reading(agent, monkeypatch):
    location, seen, add = InStore(agent.finish()), [], Chain.add
    with monkeypatch.context() as counting:
        counting.setattr(Chain, "add", lambda chain, line: seen.append(line) or add(chain, line))
        reading = read(location, load_trust(), include_secrets=True, keep_links=True)
    assert shown(reading) == shown(read(location, include_secrets=True))
    assert reading.verdict.verdict == "verified" and len(seen) == len(reading.links) == reading.verdict.records


def test_one_reading_has_the_masked_events_and_the_others_in_any_order(agent):
    session = agent.call("cat token", token()).session
    reading = read(InStore(session), load_trust())
    for _ in range(2):
        assert token() in json.dumps([event.data for event in reading.unmasked_events])
        assert token() not in shown(reading) and token().encode() not in b"".join(r.line for r in reading.records())


def test_what_is_signed_between_two_readings_is_verified_and_masked(agent):
    location = InStore(agent.session)
    assert read(location).masker.values
    agent.call("cat token", token()).end_turn()
    reading = read(location, load_trust())
    assert reading.verdict.records == agent.session.size()
    assert "cat token" in (text := shown(reading)) and token() not in text


@pytest.mark.parametrize("trust", [None, Trust()])
def test_what_is_appended_after_the_survey_is_not_read(agent, monkeypatch, trust):
    after_the_first_survey(monkeypatch, lambda: agent.call("cat token", token()))
    reading = read(InStore(agent.session), trust)
    assert reading.size < agent.session.size() and not reading.damage and token() not in shown(reading)


def test_an_erasure_after_the_survey_reveals_no_secret(agent, monkeypatch):
    with monkeypatch.context() as cut_off, pytest.raises(ZeroDivisionError):
        cut_off.setattr("keelmark.store.erasure.erase._rewrite_segments", lambda *_: 1 / 0)
        erase(agent.session, ErasureTarget(values=["jo@example.test"]))
    reading = read(InStore(agent.session))
    assert PASSWORD not in shown(reading)
    erase(agent.session, ErasureTarget(values=["jo@example.test"]))
    text = b"".join(record.line for record in reading.records()).decode()
    assert "DB_PASSWORD" in text and PASSWORD not in text and "jo@" not in text


@pytest.mark.parametrize("trust", [None, Trust()])
def test_an_erasure_that_overtakes_a_reader_is_not_taken_for_tampering(agent, monkeypatch, trust):
    after_the_first_survey(monkeypatch, lambda: erase(agent.session, ErasureTarget(values=["jo@example.test"])))
    reading = read(InStore(agent.session), trust)
    assert "jo@" not in (text := shown(reading)) and PASSWORD not in text and "DB_PASSWORD" in text
    assert not reading.damage and (trust is None or reading.verdict.intact)


def test_a_memory_that_is_damaged_but_still_json_is_not_believed(agent):
    cache = agent.session.store.path / SECRETS_CACHE
    cache.write_bytes(cache.read_bytes().replace(PASSWORD.encode().hex().encode(), b"00" * 14))
    assert PASSWORD not in shown(read(InStore(agent.session)))


@pytest.mark.parametrize("trust", [None, Trust()])
def test_a_bundle_that_is_replaced_after_the_survey_is_not_shown(agent, trust):
    seal(agent.session, Path("b.zip"))
    location = InBundle("b.zip")
    assert not location.open().survey.has_masking
    seal(agent.session, Path("b.zip"), include_secrets=True)
    with pytest.raises(KeelmarkError, match="was replaced while it was being read"):
        read(location, trust)


def test_a_file_with_the_name_of_a_session_is_taken_only_if_it_is_a_zip(agent, store):
    Path("last").write_text("notes")
    assert locate("last", str(store.path)).id == agent.session.id
    with pytest.raises(KeelmarkError, match="not a zip file"):
        read(locate("./last", str(store.path)))
    seal(agent.session, Path("last"))
    assert isinstance(locate("last", str(store.path)), InBundle)


@pytest.mark.parametrize("include_secrets", [False, True])
def test_a_bundles_opening_masks_what_only_a_later_record_gives_away(store, include_secrets):
    agent = Agent(store).prompt(f"Try {PASSWORD}").call("ls", "cart.py").call("cat .env", f"DB_PASSWORD={PASSWORD}")
    seal(agent.finish(), Path("b.zip"), include_secrets=include_secrets)
    whole = InBundle("b.zip")
    opening = read_opening(whole, whole.open(), 4)
    assert (
        opening.size == 4 < whole.manifest.records
        and "DB_PASSWORD" not in shown(opening)
        and PASSWORD not in shown(opening)
    )


def test_a_number_that_json_cannot_spell_again_does_not_spoil_a_masked_record(store):
    session = store.session("s")
    appender = session.appender("sdk")
    appender.append([appender.entry("note", b'"text":"%b"' % token().encode(), b'{"size":1e999}')])
    reading = read(InStore(session))
    assert token() not in shown(reading) and not reading.damage
