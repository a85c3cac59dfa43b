"""Damage to the store's files other than its ledgers. tests/fuzz/stores.py tries many more."""

import shutil

import pytest

from keelmark.catalogue.search import Filters, search
from keelmark.masking.settings import settings_path
from keelmark.proof.errors import UnreadableError
from keelmark.proof.spelling import Seqs
from keelmark.store.anchoring import AnchorMemory
from keelmark.store.erasure.erase import erase, finish_erasures
from keelmark.store.erasure.intent import INTENT_FILE, Intent, write_intent
from keelmark.store.erasure.plan import ErasureTarget
from keelmark.store.heads import add_head
from keelmark.store.layout import ID_FILE, LIVE_FILE
from keelmark.store.log import StoreLog, rotate_key
from keelmark.store.repair import plan_repair, repair
from support.ledgers import append, check
from support.planted import Agent, token


def signed(store, name, *texts):
    append(session := store.session(name), *texts)
    add_head(session)
    return session


def test_a_damaged_note_of_an_erasure_erases_nothing(store):
    session = signed(store, "s", "zero", "one", "two")
    write_intent(session, Intent("erased", "events", Seqs.parse("1"), 3))
    note = session.folder / INTENT_FILE
    note.write_bytes(note.read_bytes().replace(b'"1"', b'"0"'))
    with pytest.raises(UnreadableError, match="Delete it, and run the erasure again"):
        finish_erasures(store)
    assert not check(session).withheld


def test_repairing_the_log_leaves_a_session_with_an_erasure_as_it_is(store):
    session = signed(store, "s", "zero", "a name", "two")
    erase(session, ErasureTarget(values=["name"]))
    lines = list(session.lines())
    (store.path / "log/1/heads").write_bytes(b"")
    repair(store, plan_repair(store))
    assert list(session.lines()) == lines and check(session).intact


def test_repair_does_not_write_off_a_session_that_only_lost_its_id(store):
    session = signed(store, "Odd/Id", "zero")
    (session.folder / ID_FILE).write_text("Odd/Ie")
    with pytest.raises(UnreadableError, match="has lost its id"):
        plan_repair(store)


def test_a_rotation_does_not_hide_that_an_anchored_log_was_rolled_back(store, tmp_path):
    session = signed(store, "s", "zero")
    shutil.copytree(store.path, tmp_path / "backup")
    signed(store, "s", "one")
    AnchorMemory(store).add(StoreLog(store).current.note)
    shutil.rmtree(store.path)
    shutil.copytree(tmp_path / "backup", store.path)
    rotate_key(store)
    assert "was rolled back" in check(session).failure


def test_search_names_a_session_that_lost_its_live_file(store):
    session = Agent(store).prompt("zebra").finish()
    (session.folder / LIVE_FILE).unlink()
    found = search(store, "zebra", Filters())
    assert len(found.hits) == 1 and list(found.problems) == [session.id]


def test_a_mistake_in_the_rules_does_not_let_a_verdict_quote_a_secret(store):
    session = signed(store, "s", "zero")
    appender = session.appender("test")
    appender.append([appender.gap("recorder_error", f"refused {token()}".encode())])
    assert "refused ****" in check(session).gaps[0].reason
    settings_path().write_text("allow = [")
    [gap] = check(session).gaps
    assert token() not in gap.reason and "masking.toml cannot be used" in gap.reason
