"""Copies of settings hold tokens, so git must not find them, and the changes shown must not print them."""

import json
import os
import re
import stat
import subprocess
from pathlib import Path

import pytest

from keelmark.capture.install.config_change import ConfigChange
from support.cli import keelmark, keelmark_json
from support.planted import noise, token

COMMANDS = {
    ".claude/settings.json": ["init", "--agent", "claude-code", "--yes"],
    ".cursor/mcp.json": ["mcp", "install", "--client", "cursor", "--apply"],
}
SETTINGS = json.dumps({"mcpServers": {"a": {"command": "npx", "env": {"GITHUB_TOKEN": token()}}}})


def staged_with_token(folder):
    script = 'git init -q . && git add -A && git grep --cached -l "$0"'
    return subprocess.run(["sh", "-c", script, token()], cwd=folder, capture_output=True, text=True).stdout.split()


def ignored_settings(home, name):
    (path := home / name).parent.mkdir()
    path.write_text(SETTINGS)
    (home / ".gitignore").write_text(f"!*\n/{name}\n")
    return path


@pytest.mark.parametrize("name", COMMANDS)
def test_in_a_home_that_is_a_repository_git_takes_no_backup(home, name):
    path = ignored_settings(home, name)
    for more in ([], ["--uninstall"]):
        before = path.read_bytes()
        backup = Path(re.search(r"The old file is (.*)", keelmark(*COMMANDS[name], *more).stdout)[1])
        assert backup.read_bytes() == before and stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert stat.S_IMODE((home / ".local/state/keelmark/backups").stat().st_mode) == 0o700
    assert list(path.parent.iterdir()) == [path] and staged_with_token(home) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_backups_beside_a_file_are_moved_even_if_nothing_else_changes(home, name):
    path = ignored_settings(home, name)
    keelmark(*COMMANDS[name])
    (old := Path(f"{path}.keelmark-backup-20270101-120000")).write_text(SETTINGS)
    (users := Path(f"{path}.backup")).write_text("{}")
    assert staged_with_token(home) == [str(old.relative_to(home))]
    folder = re.search(r"older backup of .* went to (.*), out of", keelmark(*COMMANDS[name]).stdout)[1]
    assert Path(folder, old.name).read_text() == SETTINGS
    assert set(path.parent.iterdir()) == {path, users} and staged_with_token(home) == []


def test_git_takes_no_temporary_file_that_a_kill_would_leave(home, monkeypatch):
    path, replace, staged = ignored_settings(home, ".cursor/mcp.json"), os.replace, []
    monkeypatch.setattr(os, "replace", lambda *names: (staged.append(staged_with_token(home)), replace(*names)))
    ConfigChange(path, path.read_bytes(), path.read_bytes() + b"\n").apply()
    assert staged == [[]] and path.read_text() == SETTINGS + "\n"


def test_without_a_backup_nothing_is_changed(home):
    path = ignored_settings(home, ".cursor/mcp.json")
    (home / ".local").mkdir(exist_ok=True)
    (home / ".local/state").write_text("in the way")
    assert ".local/state" in keelmark(*COMMANDS[".cursor/mcp.json"], status=2).stderr
    assert path.read_text() == SETTINGS


def test_a_change_shows_no_secret_that_only_an_unchanged_line_names(home):
    secret = noise(20)
    args = f'args = ["srv", "{secret}"]\n[mcp_servers.a.env]\nDB_PASSWORD = "{secret}"\n'
    Path("servers.toml").write_text(f'[mcp_servers.a]\ncommand = "npx"\n{args}')
    [plan] = keelmark_json("mcp", "install", "--config", "servers.toml")
    assert any('"srv"' in line for line in plan["diff"]) and secret not in json.dumps(plan)


def test_a_key_in_a_remote_servers_path_is_not_shown(home):
    servers = {"a": {"url": f"https://a-long-name.tools.example/s/{noise(24)}/mcp"}}
    Path("servers.json").write_text(json.dumps({"mcpServers": servers}))
    said = keelmark("mcp", "install", "--config", "servers.json").stdout
    assert "https://a-long-name.tools.example/s/.../mcp" in said and "with its full URL" in said
