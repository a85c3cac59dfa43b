"""A session of each agent runs while the disk fills, at each step of each write. Afterwards it is taken in."""

import errno
import json
import os
import posix
import shutil
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

from keelmark.agents.clients import AGENTS
from keelmark.capture.conformance.suite import fixtures_of
from keelmark.capture.hook import record_event
from keelmark.capture.settle import settle
from keelmark.capture.sync import Intake, take_in_backlog
from keelmark.proof.record import Record
from keelmark.store.full_disk import full_since, note_if_full
from keelmark.store.store import Store
from support.cli import eventually
from support.hooks import event, fire
from support.ledgers import check, gap_kinds, records
from support.transcripts import claude_transcript, hook_for, prompts_of

NO_SPACE = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(autouse=True)
def no_flushes(monkeypatch):
    for module in (os, posix):
        monkeypatch.setattr(module, "fsync", lambda _: None)


@contextmanager
def filling(step, *, inodes):
    """From its `step`th write on the disk has no block, and with `inodes` no inode. Yields whether that came."""
    calls, failed = count(), []

    def limited(name, real):
        def call(target, *rest, **options):
            is_new = name == "mkdir" or (name == "open" and rest[0] & os.O_CREAT)
            if name == "pwrite" or (inodes and is_new and not os.path.exists(target)):
                if (number := next(calls)) == step and name == "pwrite":
                    real(target, rest[0][: len(rest[0]) // 2], rest[1])
                if number >= step:
                    failed.append(name)
                    raise NO_SPACE
            return real(target, *rest, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("pwrite", "mkdir", "open"):
            call = limited(name, getattr(posix, name))
            patch.setattr(posix, name, call)
            patch.setattr(os, name, call)
        yield failed


def example(agent, home):
    """The hooks of the agent's live fixture, with its transcript put in place."""
    ledger = fixtures_of(agent) / "live/ledger.jsonl"
    found = [Record(line, 0) for line in ledger.read_bytes().splitlines(True)]
    for record in found:
        record.parse_body()
    events = [each.json() for each in found if each.kind == "hook"]
    transcript = home / events[-1]["transcript_path"].removeprefix("/home/dev/")
    if agent == "claude-code":
        transcript = home / f".claude/projects/shop/{events[-1]['session_id']}.jsonl"
    assert transcript.is_relative_to(home)
    hooks = [json.dumps(each | {"transcript_path": str(transcript)}).encode() for each in events]
    transcript.parent.mkdir(parents=True)
    transcript.write_bytes(b"".join(each.payload() for each in found if each.kind == "line"))
    return hooks, transcript


def by_sync(store, agent, hooks, transcript):
    assert Intake(store).sync([AGENTS[agent]]).errors == []


def by_import(store, agent, hooks, transcript):
    assert Intake(store).import_paths(AGENTS[agent], [transcript]).errors == []


def by_hook(store, agent, hooks, transcript):
    settle(store.session_at(Path(record_event(str(store.path), agent, hooks[-1])[0].folder)))


@pytest.mark.parametrize("inodes", [False, True])
@pytest.mark.parametrize("take_in", [by_sync, by_import, by_hook])
@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini", "cursor"])
def test_a_session_is_taken_in_wherever_the_disk_filled(home, agent, take_in, inodes):
    hooks, transcript = example(agent, home)
    for step in count():
        (store := Store(f"store-{step}")).create()
        session = store.session(AGENTS[agent].session_id(transcript))
        with filling(step, inodes=inodes) as failed:
            for hook in hooks:
                with suppress(OSError):
                    record_event(str(store.path), agent, hook)
            with suppress(OSError):
                settle(session)
        take_in(store, agent, hooks, transcript)
        result, kept = check(session), records(session)
        assert result.intact and result.source == agent, step
        assert b"".join(each.payload() for each in kept if each.kind == "line") == transcript.read_bytes(), step
        hooked = sum(each.kind == "hook" for each in kept) - (take_in is by_hook)
        if hooked < len(hooks) and (hooked or not inodes):  # With no inode, nothing at all can be left.
            assert {"lost_event", "torn_write"} & set(gap_kinds(result)), step
        again = Intake(store).sync([AGENTS[agent]])
        assert (again.errors, again.new, again.warnings) == ([], [], []), step
        shutil.rmtree(store.path)
        if not failed:
            break
    assert step > len(hooks)


def test_an_id_that_there_was_no_room_for_comes_with_the_transcript(store, home):
    transcript = home / ".cursor/projects/p/agent-transcripts/Chat One.jsonl"
    store.create()
    with filling(0, inodes=False):
        record_event(str(store.path), "cursor", b'{"conversation_id":"Chat One","cursor_version":"1"}')
    assert Intake(store).sync().errors == []
    transcript.parent.mkdir(parents=True)
    transcript.write_text('{"role":"user","message":{"content":"hello"}}\n')
    assert Intake(store).sync([AGENTS["cursor"]]).errors == []
    (session,) = store.sessions()
    assert (session.id, list(gap_kinds(check(session)))) == ("Chat One", ["lost_event"])


def test_the_next_turn_of_any_session_takes_in_what_was_missed_and_nothing_older(store, home):
    store.create()
    os.utime(claude_transcript(home, "left out on purpose", number=1), (1, 1))
    missed = claude_transcript(home, "make deploy", number=2)
    note_if_full(str(store.path), NO_SPACE)
    fire(store, event("Stop", "later"))
    eventually(lambda: not full_since(str(store.path)))
    assert [session.id for session in store.sessions()] == [missed.stem, "later"]
    assert prompts_of(store.session(missed.stem)) == ["make deploy"]


def test_the_backlog_waits_while_the_disk_is_still_full(store, home):
    store.create()
    with filling(0, inodes=False):
        hook_for(store, claude_transcript(home, "work"), "Stop")
        take_in_backlog(store)
    assert full_since(str(store.path))


def test_an_unexpected_error_in_one_session_stops_no_other_and_is_not_quoted(store, home, monkeypatch):
    bad, good = (claude_transcript(home, "work", number=number) for number in (1, 2))

    def side_files(transcript, session_id):
        return {}["hunter2"] if transcript == bad else {}

    monkeypatch.setattr(AGENTS["claude-code"], "side_files", side_files)
    report = Intake(store).sync()
    (error,) = report.errors
    assert report.new == [good.stem] and "internal error: KeyError" in error and "hunter2" not in error
