"""Where Gemini CLI keeps its settings and session records."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keelmark.agents.client import HOOK_TIMEOUT_SECONDS, Agent, Installation
from keelmark.agents.coding_agent import SUBAGENT_PREFIX
from keelmark.agents.files import document_header, opening_rows, regular_files_under
from keelmark.agents.gemini.reader import Gemini, ShownGemini
from keelmark.events.bookkeeping import MAIN_FILE
from keelmark.events.event import object_field, text_field
from keelmark.proof.errors import UnreadableError

_HOOK_NAME = "keelmark"
_SYSTEM_SETTINGS = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")


class Client(Agent):
    title = "Gemini CLI"
    programs = ("gemini",)
    provider = "gcp.gemini"
    reader = ShownGemini
    compared = Gemini
    home_name = ".gemini"
    # The model's hooks and PreCompress fire on every request, and see nothing that the record lacks.
    hook_events = ("SessionStart", "BeforeAgent", "BeforeTool", "Notification", "AfterTool", "AfterAgent", "SessionEnd")
    allows_comments = True
    mcp_names = ("settings.json",)
    mcp_project_files = (".gemini/settings.json",)
    transcript_folders = ("tmp/*/chats",)
    transcript_suffixes = (".jsonl", ".json")
    has_documents = True

    def home(self) -> Path:
        """Its variable stands for the user's folder, and not for its own."""
        return (self.moved_home() or Path.home().absolute()) / self.home_name

    def handler(self, event: str, command: str) -> dict[str, Any]:
        return {"name": _HOOK_NAME, "type": "command", "command": command, "timeout": HOOK_TIMEOUT_SECONDS * 1000}

    def hook_blockers(self, installed: Installation) -> Iterator[str]:
        others = [Path(folder, "settings.json").absolute() for folder in (".gemini", *_SYSTEM_SETTINGS)]
        found = {path: installed.read(path) for path in others} | {self.settings_file(): installed.settings}
        for path, values in found.items():
            switches = object_field(values, "hooksConfig")
            if switches.get("enabled") is False:
                yield f"{path} turns hooksConfig.enabled off, so keelmark's hooks do not run. Remove that setting."
            elif isinstance(switches.get("disabled"), list) and _HOOK_NAME in switches["disabled"]:
                yield f"{path} lists keelmark under hooksConfig.disabled. Run `/hooks enable keelmark` in Gemini CLI."

    def session_id(self, transcript: Path) -> str:
        """A subagent's record is in a folder named after its parent, and does not itself name that session."""
        header = document_header(transcript, "sessionId") or next(filter(_is_header, opening_rows(transcript)), {})
        if not _is_header(header):
            raise UnreadableError(
                f"{transcript} is not a Gemini CLI session: it does not start with a sessionId and a projectHash"
            )
        if header.get("kind") == "subagent" and _in_session_folder(transcript):
            return transcript.parent.name
        return text_field(header, "sessionId")

    def side_files(self, transcript: Path, session_id: str) -> dict[str, Path]:
        if "/" in session_id or session_id.startswith("."):
            return {}
        children = regular_files_under(transcript.parent / session_id)
        return {SUBAGENT_PREFIX + name: path for name, path in children.items() if name.endswith(".jsonl")}

    def ledger_name(self, transcript: Path, session_id: str) -> str:
        child = transcript.parent.name == session_id and not transcript.name.startswith("session-")
        return f"{SUBAGENT_PREFIX}{transcript.stem}.jsonl" if child else MAIN_FILE

    def goes_on_in(self, first: Path, other: Path) -> bool:
        return first.parent == other.parent and other.name.startswith("session-")


def _is_header(row: dict[str, Any]) -> bool:
    return bool(text_field(row, "sessionId")) and "projectHash" in row


def _in_session_folder(transcript: Path) -> bool:
    return len(transcript.parent.name) == 36 and transcript.parent.name.count("-") == 4
