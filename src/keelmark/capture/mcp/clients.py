"""Where MCP clients keep their lists of servers."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import NamedTuple

from keelmark.agents.clients import AGENTS

_AGENTS = [agent for agent in AGENTS.values() if agent.mcp_project_files or agent.mcp_files()]
# A file that two clients read is listed under the first.
_PROJECT_FILES = {
    "claude-desktop": (),
    **{agent.name: agent.mcp_project_files for agent in _AGENTS},
    "windsurf": (".devin/mcp_config.json",),
    "vscode": (".mcp.json", ".vscode/mcp.json"),
}
CLIENTS = tuple(_PROJECT_FILES)


class ConfigFile(NamedTuple):
    path: Path
    client: str
    shared: bool  # It belongs to a project, so other people's machines may read it.


def find_configs(clients: tuple[str, ...] = CLIENTS) -> list[ConfigFile]:
    """Lists the user's files and the current project's. A file that several names lead to is listed once."""
    own = _user_files()
    files = [ConfigFile(path, client, False) for client in clients for path in own[client]]
    for folder in _project_folders():
        files += [ConfigFile(folder / name, client, True) for client in clients for name in _PROJECT_FILES[client]]
    found: dict[str, ConfigFile] = {}
    for file in files:
        if os.path.exists(file.path):
            found.setdefault(os.path.realpath(file.path), file)
    return list(found.values())


def named_config(name: str) -> ConfigFile:
    path = Path(name).absolute()
    known = [file for file in find_configs() if file.path.resolve() == path.resolve()]
    shared = any(path.match(pattern) for patterns in _PROJECT_FILES.values() for pattern in patterns)
    return known[0] if known else ConfigFile(path, "", shared)


def _user_files() -> dict[str, list[Path]]:
    home = Path.home()
    config = _folder("XDG_CONFIG_HOME", home / ".config")
    apps = home / "Library/Application Support" if sys.platform == "darwin" else config
    editors = [apps / edition / "User" for edition in ("Code", "Code - Insiders")] + [home / ".vscode-server/data/User"]
    profiles = [folder for editor in editors for folder in (editor, *sorted(editor.glob("profiles/*")))]
    copilot = _folder("COPILOT_HOME", home / ".copilot")
    return {
        "claude-desktop": [apps / "Claude/claude_desktop_config.json"],
        **{agent.name: agent.mcp_files() for agent in _AGENTS},
        "windsurf": [config / "devin/mcp_config.json", home / ".codeium/windsurf/mcp_config.json"],
        "vscode": [copilot / "mcp-config.json", *(profile / "mcp.json" for profile in profiles)],
    }


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default)


def _project_folders() -> list[Path]:
    """Lists the working folder, and those above it as far as the root of its repository."""
    folders = [Path.cwd(), *Path.cwd().parents]
    root = next((place for place, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    return folders[: root + 1]
