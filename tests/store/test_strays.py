"""Copies that sync tools and file managers leave in a store are named, and are not read."""

import shutil

import pytest

from keelmark.capture.settle import settle
from keelmark.store.spool import write_spooled
from keelmark.store.strays import Strays, strays_in
from support.cli import keelmark, keelmark_json
from support.ledgers import append, records

MARKS = [" (1)", " copy", " 2", " (Jo's conflicted copy 2027-01-02)", ".sync-conflict-20270102-101010-ABCDEFG"]
MARKS += ["-DESKTOP-4K2", "-laptop", "_conflict-20270102-101010", ".bak"]


def recorded(store, name):
    append(session := store.session(name), "one", "two", "three")
    settle(session)
    return session


def copy_beside(path, mark):
    stem, dot, suffixes = path.name.partition(".")
    copy = path.with_name(stem + mark + dot + suffixes)
    (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
    return copy


def verdicts(**options):
    return {each["session"]: each["verdict"] for each in keelmark_json("verify", "--all", **options)}


@pytest.mark.parametrize("name", ["run-1", "Not plain"])
def test_copies_of_a_session_and_of_its_files_are_its_strays_and_nobody_elses(store, name):
    session, neighbour = recorded(store, name), recorded(store, "run-1-b")
    files = [session.folder / "ledger.jsonl", *session.folder.glob("*.zst")]
    copies = [copy_beside(path, mark) for path in [session.folder, *files] for mark in MARKS]
    assert sorted(Strays(store).of(session)) == sorted(strays_in(store)) == sorted(copies)
    assert Strays(store).of(neighbour) == []
    assert verdicts() == {name: "verified", "run-1-b": "verified"}


@pytest.mark.parametrize("name", ["run-1", "Not plain", "0e1f6c52-7a3b-4c1d-9e8f-5a6b7c8d9e0f"])
def test_a_copy_under_an_unrelated_name_is_a_stray_too(store, name):
    session = recorded(store, name)
    copies = [shutil.copytree(session.folder, store.sessions_folder / each) for each in ("backup", "old", "20270102")]
    append(session, "four")
    assert "backup" in keelmark("sync").stderr
    assert verdicts() == {name: "verified"}
    assert [each["id"] for each in keelmark_json("list")] == [name]
    assert sorted(Strays(store).of(session)) == sorted(copies)


def test_a_session_that_was_renamed_is_still_reported(store):
    recorded(store, "s").folder.rename(store.sessions_folder / "backup")
    assert set(verdicts(status=1).values()) == {"tampered"}


def test_a_store_with_every_file_copied_and_littered_reads_as_before(store):
    recorded(store, "run-1")
    commands = [("verify", "--all"), ("list",), ("show", "run"), ("search", "two"), ("verify", "last")]
    before = [keelmark_json(*command) for command in commands]
    for path in sorted(store.path.rglob("*"), reverse=True):
        copy_beside(path, " (1)")
        for litter in (f"._{path.name}", ".DS_Store", "Thumbs.db"):
            path.with_name(litter).write_bytes(b"\0\5\26\7")
        path.with_name("@eaDir").mkdir(exist_ok=True)
    assert [keelmark_json(*command) for command in commands] == before
    assert "index (1), log (1)" in keelmark("sync").stderr
    assert store.path / "sessions (1)/run-1" in Strays(store).of(store.session("run-1"))


def test_a_copy_of_a_waiting_event_is_not_a_second_event(store):
    session = recorded(store, "s")
    appender = session.appender("test")
    write_spooled(appender, appender.entry("note", b'"text":"waiting"'))
    copy = copy_beside(next(session.folder.glob("spool-*")), " (1)")
    append(session, "between")
    append(session, "last")
    assert [record.value for record in records(session)][3:] == ["waiting", "between", "last"]
    assert Strays(store).of(session) == [copy]


def test_what_a_writer_has_in_hand_is_no_stray(store):
    session = recorded(store, "s")
    for name in (f".spool-{0:020}-0123abcd.tmp", ".ledger.jsonl.0123abcd.tmp", "lock.turn.break", "lock.lease"):
        (session.folder / name).touch()
    assert strays_in(store) == []


def test_a_session_that_is_left_only_as_a_copy_is_still_reported(store):
    session = recorded(store, "s")
    session.folder.rename(session.folder.with_name("s copy"))
    (result,) = keelmark_json("verify", "--all", status=1)
    assert "a session was deleted" in str(result["checks"]) and "s copy holds a copy" in str(result["checks"])


def test_a_session_that_was_replaced_by_a_copy_of_another_is_still_reported(store):
    first, second = recorded(store, "run"), recorded(store, "run-b")
    shutil.rmtree(second.folder)
    shutil.copytree(first.folder, second.folder)
    assert sorted(verdicts(status=1).values()) == ["tampered", "verified"]


def test_a_good_copy_does_not_excuse_a_changed_ledger(store):
    live = recorded(store, "s").folder / "ledger.jsonl"
    copy_beside(live, " (1)")
    live.write_bytes(live.read_bytes().replace(b"three", b"thr3e"))
    assert verdicts(status=1) == {"s": "tampered"}
