"""Where Claude Code keeps its settings and transcripts."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from keelmark.agents.claude_code.reader import ClaudeCode, ShownClaudeCode
from keelmark.agents.client import Agent, Installation
from keelmark.agents.coding_agent import SUBAGENT_PREFIX
from keelmark.agents.files import opening_rows, regular_files_under
from keelmark.events.bookkeeping import MAIN_FILE
from keelmark.events.event import text_field
from keelmark.proof.errors import UnreadableError

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SIDE_FOLDERS = ["subagents", "tool-results"]
_ROWS_WITHOUT_SESSION = ("summary", "file-history-snapshot")


class Client(Agent):
    title = "Claude Code"
    programs = ("claude",)
    provider = "anthropic"
    reader = ShownClaudeCode
    compared = ClaudeCode
    home_name = ".claude"
    # PostToolBatch has every result as the model received it, so PostToolUse would only add delay.
    hook_events = (
        "SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolBatch", "PostToolUseFailure", "PermissionRequest",
        "PermissionDenied", "SubagentStart", "SubagentStop", "PreCompact", "PostCompact", "Stop", "SessionEnd",
    )  # fmt: skip
    managed_settings = (
        "/etc/claude-code/managed-settings.json",
        "/etc/claude-code/managed-settings.d/*.json",
        "/Library/Application Support/ClaudeCode/managed-settings.json",
        "/Library/Application Support/ClaudeCode/managed-settings.d/*.json",
    )
    mcp_project_files = (".mcp.json",)
    rewritten_freely = (".meta.json",)

    def mcp_files(self) -> list[Path]:
        return [(self.moved_home() or Path.home()) / ".claude.json"]

    def hook_blockers(self, installed: Installation) -> Iterator[str]:
        project = [Path(".claude", name).absolute() for name in ("settings.json", "settings.local.json")]
        managed = self.managed_files()
        found = {path: installed.read(path) for path in project + managed} | {self.settings_file(): installed.settings}
        for path, values in found.items():
            for switch in ("disableAllHooks", "allowManagedHooksOnly") if path in managed else ("disableAllHooks",):
                if values.get(switch) is True:
                    yield f"{path} sets {switch}, so keelmark's hooks do not run. Remove that setting."

    def transcripts_under(self, folder: Path) -> Iterator[Path]:
        for parent, folders, names in os.walk(folder):
            stems = {name[:-6] for name in names if name.endswith(".jsonl")}
            folders[:] = sorted(set(folders) - stems)  # A session's own folder comes with its transcript.
            yield from (Path(parent, f"{stem}.jsonl") for stem in sorted(stems))

    def own_transcripts(self) -> Iterator[Path]:
        return iter(sorted(self.home().glob("projects/*/*.jsonl"), key=str))

    def session_id(self, transcript: Path) -> str:
        sessionless = False
        for row in opening_rows(transcript):
            if text_field(row, "sessionId") and "type" in row:
                return transcript.stem if _UUID.fullmatch(transcript.stem) else text_field(row, "sessionId")
            sessionless |= row.get("type") in _ROWS_WITHOUT_SESSION
        if sessionless:
            return transcript.stem
        raise UnreadableError(
            f"{transcript} is not a Claude Code transcript: no UTF-8 JSON line near its start has a sessionId"
        )

    def side_files(self, transcript: Path, session_id: str) -> dict[str, Path]:
        """Beside a renamed transcript, a folder of the same name may be anything, such as the project itself."""
        folder = transcript.with_suffix("")
        if _UUID.fullmatch(folder.name):
            return regular_files_under(folder)
        inner = [] if folder.is_symlink() else _SIDE_FOLDERS
        return {f"{each}/{name}": path for each in inner for name, path in regular_files_under(folder / each).items()}

    def ledger_name(self, transcript: Path, session_id: str) -> str:
        """Older clients kept a subagent's rows in a file beside the main one."""
        return SUBAGENT_PREFIX + transcript.name if transcript.name.startswith("agent-") else MAIN_FILE
