"""A value that one session gives away is masked in all, and a reply that cannot be scanned is masked whole."""

import errno
import json
import shutil
from base64 import b64encode
from pathlib import Path

import pytest

import keelmark as api
from keelmark.catalogue.catalogue import list_sessions
from keelmark.export.bundle import seal
from keelmark.masking.settings import settings_path
from keelmark.proof.line import encode_payload
from keelmark.session import InStore, read
from keelmark.store.erasure.erase import erase
from keelmark.store.erasure.plan import ErasureTarget
from keelmark.store.heads import add_head, add_heads
from keelmark.store.secrets import known as memory
from keelmark.store.secrets.cache import KEPT_SECRETS, SECRETS_CACHE
from keelmark.store.secrets.known import KnownSecrets, known_secrets, look_back, survey_session
from keelmark.store.small_files import write_checked
from keelmark.store.store import Session
from support.cli import keelmark
from support.ledgers import append
from support.planted import Agent, bundle_bytes, files_holding, noise

OUT = Path("out.zip")
PASSWORD = noise(24)


def giver(store, password=PASSWORD):
    return Agent(store).prompt("Read it").call("cat .env", f"DB_PASSWORD={password}")


def user(store, password=PASSWORD):
    return Agent(store).prompt(f"Connect with {password}").call(f"./connect db1 {password}", "ok")


def shown(session):
    return json.dumps([event.to_json() for event in read(InStore(session)).events])


def is_masked(session, password=PASSWORD):
    return f"./connect db1 {'*' * len(password)}" in (text := shown(session)) and password not in text


def marks(store):
    with known_secrets(store) as known:
        return known.marks()


@pytest.fixture
def reads(monkeypatch):
    """The ids of the sessions whose ledgers are opened."""
    opened, lines = set(), Session.lines
    monkeypatch.setattr(Session, "lines", lambda self, start=0: opened.add(self.id) or lines(self, start))
    return opened


def test_a_value_that_is_learned_later_leaves_by_no_way_out(store):
    session = user(store).finish()
    ways = [["list"], ["search", "connect"], ["show", session.id], ["export", session.id, "--format", "ecs"]]
    assert all(PASSWORD in keelmark(*way).stdout for way in ways)
    giver(store)  # Not signed yet.
    for way in [*ways, ["why", session.id], ["graph", session.id]]:
        assert PASSWORD not in keelmark(*way).stdout, way
    assert seal(session, OUT).masked == {"password": 1} and PASSWORD.encode() not in bundle_bytes(OUT)
    assert api.verify(OUT).statements


@pytest.mark.parametrize("is_signed", [True, False])
def test_a_session_that_comes_after_the_value_keeps_d2(store, is_signed):
    first = giver(store)
    if is_signed:
        first.finish()
    seal(user(store).finish(), OUT)
    assert api.verify(OUT).grade == "D2" and PASSWORD.encode() not in bundle_bytes(OUT)


def test_a_value_that_is_learned_in_the_middle_of_a_turn_still_gets_timely_copies(store):
    giver(store, noise(20)).finish()
    agent = Agent(store).prompt("Start").end_turn().call(f"./connect db1 {PASSWORD}", "ok")
    assert PASSWORD in shown(agent.session)
    giver(store)
    seal(agent.finish(), OUT)
    assert api.verify(OUT).grade == "D2" and PASSWORD.encode() not in bundle_bytes(OUT)


@pytest.mark.parametrize("order", [1, -1])
def test_sessions_that_are_signed_together_get_timely_copies_in_either_order(store, order):
    sessions = [store.session("uses"), store.session("gives")]
    append(sessions[0], f"try {PASSWORD}")
    append(sessions[1], f"DB_PASSWORD={PASSWORD}")
    assert add_heads(store, sessions[::order]) == {}
    assert (seal(sessions[0], OUT).masked_records, api.verify(OUT).statements) == (1, [])


def test_a_child_is_masked_for_what_its_open_parent_was_given(store):
    with api.Recorder(store=store.path).session("parent", config={"db_password": PASSWORD}) as parent:
        with parent.child("child") as child:
            child.start_tool("connect", {"to": PASSWORD}).returned("ok")
        seal(store.session(child.id), OUT)
    assert PASSWORD.encode() not in bundle_bytes(OUT) and not api.verify(OUT).statements


def test_a_store_with_no_list_makes_one_and_a_full_disk_gives_the_same_answer(store, monkeypatch):
    session = user(store).finish()
    giver(store).finish()
    (store.path / SECRETS_CACHE).unlink()

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("keelmark.store.small_files.write_file", full)
        assert is_masked(session) and not (store.path / SECRETS_CACHE).exists()
    assert is_masked(session) and (store.path / SECRETS_CACHE).exists()


def test_signing_and_showing_read_no_other_session_again(store, reads):
    old, agent = [user(store).finish(), giver(store, noise(20)).finish()], giver(store)
    marks(store)
    reads.clear()
    shown(agent.call("cat b", f"API_SECRET={noise(30)}").finish())
    assert reads == {agent.session.id}
    assert is_masked(old[0]) and old[1].id not in reads


def test_a_new_value_changes_the_mark_only_of_its_holders_and_is_sought_once(store, reads):
    holder, other = user(store).finish(), giver(store, noise(20)).finish()
    before = marks(store)
    new = giver(store).finish()
    after = marks(store)
    assert {name for name in after if after[name] != before.get(name)} == {holder.id, new.id} and other.id in after
    reads.clear()
    assert marks(store) == after and reads == set()


def test_a_list_finds_the_search_for_a_new_value_done_in_the_background(store, reads, monkeypatch):
    monkeypatch.setattr("os.nice", lambda _: 0)
    holder = user(store).finish()
    list_sessions(store)
    giver(store).finish()
    look_back(store)
    reads.clear()
    assert holder.id in marks(store) and reads == set()


def test_an_agents_own_process_reads_only_a_little_of_other_sessions(store, reads, monkeypatch):
    monkeypatch.setattr(memory, "HURRIED_BYTES", 40_000)
    append(store.session("small"), f"DB_PASSWORD={PASSWORD}")
    append(store.session("large"), "words " * 10_000)
    append(session := store.session("own"), f"try {PASSWORD}", "words " * 10_000)
    add_heads(store, [session], hurried=True)
    assert reads == {"small", "own"} and seal(session, OUT).statements == 0


def test_two_processes_that_learn_side_by_side_lose_nothing(store):
    other = noise(24, 1)
    sessions = [user(store).finish(), user(store, other).finish()]
    first, second = KnownSecrets(store), KnownSecrets(store)
    for each, password in ((first, PASSWORD), (second, other)):
        each.look()
        each.learn([giver(store, password).session.id])
        each.search(session.id for session in sessions)
    first.cache.save()
    second.cache.save()
    assert is_masked(sessions[0]) and is_masked(sessions[1], other)


@pytest.mark.parametrize(
    "asked", [ErasureTarget(), ErasureTarget(values=[PASSWORD]), ErasureTarget(values=["DB_PASSWORD"])]
)
def test_a_value_stays_known_after_an_erasure_for_as_long_as_a_record_holds_it(store, asked):
    holder, first = user(store).finish(), giver(store).finish()
    erase(first, asked)
    (store.path / SECRETS_CACHE).unlink()
    assert is_masked(holder)
    for session in (holder, first):
        erase(session, ErasureTarget(values=[PASSWORD]))
    assert files_holding(store, PASSWORD) == []


def test_a_value_stays_known_when_its_sessions_folder_is_deleted(store):
    holder = user(store).finish()
    shutil.rmtree(giver(store).finish().folder)
    assert is_masked(holder)


def test_a_reader_cannot_write_back_what_was_erased_beside_it(store):
    session = giver(store).finish()
    (store.path / SECRETS_CACHE).unlink()
    with known_secrets(store) as known:
        known.marks()
        erase(session, ErasureTarget())
    assert files_holding(store, PASSWORD) == []


def test_what_an_earlier_release_kept_beside_a_session_is_known_to_all(store):
    first, second = user(store).finish(), user(store).finish()
    write_checked(first.folder / KEPT_SECRETS, {PASSWORD.encode().hex(): "password"})
    (store.path / SECRETS_CACHE).unlink()
    assert is_masked(second)
    erase(first, ErasureTarget())
    assert is_masked(second) and not (first.folder / KEPT_SECRETS).exists()
    erase(second, ErasureTarget())
    assert files_holding(store, PASSWORD) == []


def test_a_value_that_is_allowed_later_is_shown_again_in_every_session(store):
    giver(store).finish()
    session = user(store).finish()
    settings_path().parent.mkdir(parents=True, exist_ok=True)
    settings_path().write_text(f"allow = ['{PASSWORD}']")
    assert PASSWORD in shown(session)


def test_a_damaged_session_stops_no_other_and_is_read_once_it_is_restored(store):
    session, first = user(store).finish(), giver(store).finish()
    (store.path / SECRETS_CACHE).unlink()
    (segment,) = first.folder.glob("*.zst")
    sound = segment.read_bytes()
    segment.write_bytes(b"junk")
    assert "./connect" in shown(session)
    segment.write_bytes(sound)
    assert is_masked(session)


def test_a_session_that_is_being_followed_is_surveyed_again_for_another_sessions_value(store):
    giver(store).finish()
    append(session := store.session("s"), "first")
    survey = survey_session(session)
    append(session, f"try {PASSWORD}")
    assert not survey.extend(list(session.lines(survey.size)), survey_session(session).masker.values)


def test_a_value_is_found_in_an_older_record_that_spells_it_with_escapes(store):
    appender, spelled = store.session("s").appender("test"), "".join(f"\\u{ord(each):04x}" for each in PASSWORD)
    appender.append([appender.entry("note", encode_payload(f'{{"said":"try {spelled}"}}'.encode())[0])])
    assert not survey_session(store.session("s")).spans
    giver(store).finish()
    assert list(survey_session(store.session("s")).spans) == [0]


REPLY = b"\x00\x01\x02 in a framing of its own: " + noise(30).encode() + b" for jo@example.test\xff"


@pytest.mark.parametrize("history", ["new", "signed without a copy", "lost a value"])
def test_a_reply_that_cannot_be_decoded_leaves_only_on_request(store, history):
    session = store.session("s")
    appender = session.appender("sdk")
    appender.append([appender.entry("llm.response", encode_payload(REPLY)[0], b'{"call":1,"status":200}')])
    add_head(session, None if history == "new" else 1)
    if history == "lost a value":
        erase(session, ErasureTarget(values=["jo@example.test"]))
    trace = b64encode(REPLY[:48])
    assert seal(session, OUT).masked == {"unsearchable record": 1} and trace not in bundle_bytes(OUT)
    assert api.verify(OUT).intact and bool(api.verify(OUT).statements) == (history != "new")
    assert not any(trace in record.line for record in InStore(session).open().records())
    seal(session, OUT, include_secrets=True)
    assert trace in bundle_bytes(OUT)


def test_a_secret_across_the_parts_of_an_oversized_event_does_not_leave(store):
    session = store.session("s")
    appender = session.appender("sdk")
    parts = b"DB_PASS", b"WORD=" + PASSWORD[:8].encode(), PASSWORD[8:].encode()
    appender.append([appender.gap("oversized_event", part) for part in parts])
    assert seal(session, OUT).masked_records == 3 and PASSWORD[8:].encode() not in bundle_bytes(OUT)


def test_of_an_erased_value_only_the_piece_that_a_record_still_holds_is_kept(store):
    secret = noise(48)
    holder, first = user(store, secret[:20]).finish(), giver(store, secret).finish()
    erase(first, ErasureTarget())
    assert is_masked(holder, secret[:20]) and files_holding(store, secret[20:]) == []
