"""`status` names whatever keeps events from being recorded, with the next step."""

import json
import os
import sys

import pytest

from keelmark.agents.clients import AGENTS
from keelmark.capture.install.hooks import plan_hooks
from keelmark.capture.status import OK, PROBLEM, WARNING, observe
from keelmark.capture.sync import Intake
from keelmark.cli.team_commands.without_archive import managed_hooks
from support.cli import keelmark, keelmark_json
from support.rigs.scripted_model import write
from support.transcripts import claude_transcript, hook_for


@pytest.fixture(autouse=True)
def no_agent_on_the_path(home, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")


def installed(name, store):
    store.create()
    plan_hooks(AGENTS[name], store).apply()
    return AGENTS[name].settings_file()


def said(store, level):
    return " ".join(each.text for each in observe(store) if each.level == level)


def test_it_fails_before_init_and_passes_after(home, store):
    assert "Run `keelmark init`" in keelmark("status", status=1).stdout
    keelmark("init", "--agent", "claude-code", "--yes")
    hook_for(store, claude_transcript(home), "SessionStart")
    report = keelmark_json("status")
    assert report["ok"] and {check["level"] for check in report["checks"]} == {OK}
    assert "The last event was recorded" in said(store, OK)


def test_an_agent_that_was_left_out_is_a_problem_only_if_all_are(home, store):
    (home / ".gemini").mkdir()
    assert "init --agent gemini" in said(store, PROBLEM)
    installed("cursor", store)
    assert not said(store, PROBLEM) and "init --agent gemini" in said(store, WARNING)


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("claude-code", '"hooks": {', '"disableAllHooks": true, "hooks": {', "sets disableAllHooks"),
        ("claude-code", '"PreToolUse"', '"Other"', "no hook for PreToolUse"),
        ("claude-code", sys.prefix, "/gone", "no longer there"),
        ("claude-code", "share/keelmark", "other", "write to another store"),
        ("claude-code", " -I -S", " '", "has been edited"),
        ("claude-code", "{", "[", "is not UTF-8 JSON"),
        ("gemini", '"hooks": {', '"hooksConfig": {"enabled": false}, "hooks": {', "hooksConfig.enabled off"),
        ("gemini", '"hooks": {', '"hooksConfig": {"disabled": ["keelmark"]}, "hooks": {', "/hooks enable keelmark"),
        ("cursor", '"version": 1,', "", "has no version"),
    ],
)
def test_a_fault_in_the_settings_is_named(name, old, new, reason, store):
    path = installed(name, store)
    assert not said(store, PROBLEM)
    path.write_text(path.read_text().replace(old, new))
    assert reason in said(store, PROBLEM)


def test_hooks_that_outlived_a_reinstall_are_a_warning_until_init(store):
    path = installed("claude-code", store)
    path.write_text(path.read_text().replace("/keelmark/capture", "/gone/keelmark/capture"))
    assert not said(store, PROBLEM) and said(store, WARNING).count("still record, but more slowly") == 1
    installed("claude-code", store)
    assert not said(store, WARNING)


def test_a_projects_own_settings_can_switch_hooks_off(store, tmp_path):
    installed("claude-code", store)
    write(tmp_path / ".claude/settings.local.json", '{"disableAllHooks": true}')
    assert "settings.local.json sets disableAllHooks" in said(store, PROBLEM)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("", "run /hooks, and trust keelmark's."),
        ('[hooks.state."{file}:stop:0:0"]\ntrusted_hash = "sha256:of another command"', "trust keelmark's."),
        ("[features]\nhooks = false", "turns the feature `hooks` off"),
        ("[", "is not TOML"),
    ],
)
def test_codex_hooks_that_would_be_skipped_are_a_problem(config, reason, home, store):
    write(home / ".codex/config.toml", config.format(file=installed("codex", store)))
    assert reason in said(store, PROBLEM)


def test_a_session_that_ran_with_hooks_off_is_a_warning_before_and_after_sync(home, store):
    installed("claude-code", store)
    os.utime(store.path / "format", (0, 0))
    transcript = claude_transcript(home, "unseen")
    assert "1 session ran with hooks off and can still be taken in" in said(store, WARNING)
    Intake(store).sync()
    assert f"ran with hooks off, such as {transcript.stem}" in said(store, WARNING)


def test_a_pipe_among_the_transcripts_is_not_waited_for(home, store):
    installed("claude-code", store)
    os.mkfifo(claude_transcript(home, "unseen").with_name("pipe.jsonl"))
    assert "1 session ran with hooks off" in said(store, WARNING)


def test_a_failure_in_the_background_is_shown(store):
    installed("claude-code", store)
    store.note_error("the disk was full")
    assert "the disk was full" in said(store, WARNING)


def test_managed_hooks_count_and_init_takes_out_a_second_set(store, tmp_path, monkeypatch):
    own = installed("claude-code", store)
    write(tmp_path / "etc/managed-settings.d/keelmark.json", json.dumps(managed_hooks("claude-code")))
    monkeypatch.setattr(AGENTS["claude-code"], "managed_settings", [f"{tmp_path}/etc/managed-settings.d/*.json"])
    assert "events repeat" in said(store, WARNING)
    installed("claude-code", store)
    assert "run_hook" not in own.read_text()
    assert "installed for every user" in said(store, OK) and said(store, WARNING) == said(store, PROBLEM) == ""
