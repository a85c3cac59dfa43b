"""Where Gemini CLI keeps its settings and session records."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from keelmark.agents.client import HOOK_TIMEOUT_SECONDS, Agent
from keelmark.agents.coding_agent import SUBAGENT_PREFIX
from keelmark.capture.transcripts.document import document_header
from keelmark.capture.transcripts.files import files_ending_in, opening_rows, regular_files_under
from keelmark.events.bookkeeping import MAIN_FILE
from keelmark.events.event import object_field, text_field
from keelmark.proof.errors import UnreadableError

_HOOK_NAME = "keelmark"
_SUFFIXES = (".jsonl", ".json")
_SYSTEM_SETTINGS = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")


class GeminiAgent(Agent):
    name = "gemini"
    title = "Gemini CLI"
    programs = ("gemini",)
    # The model's hooks and PreCompress fire on every request, and see nothing that the record lacks.
    hook_events = ("SessionStart", "BeforeAgent", "BeforeTool", "Notification", "AfterTool", "AfterAgent", "SessionEnd")
    allows_comments = True
    has_documents = True
    splits_sessions = True

    def home(self) -> Path:
        return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()).absolute() / ".gemini"

    def settings_file(self) -> Path:
        return self.home() / "settings.json"

    def handler(self, event: str, command: str) -> dict[str, Any]:
        return {"name": _HOOK_NAME, "type": "command", "command": command, "timeout": HOOK_TIMEOUT_SECONDS * 1000}

    def hook_blockers(self, settings: dict[str, Any]) -> Iterator[str]:
        from keelmark.capture.install.hooks import settings_in  # Only `init` and `status` need the settings.

        found = {}
        for folder in (Path(".gemini").absolute(), *map(Path, _SYSTEM_SETTINGS)):
            with suppress(UnreadableError, OSError):
                path = folder / "settings.json"
                found[path] = settings_in(path, comments=True)
        for path, values in (found | {self.settings_file(): settings}).items():
            switches = object_field(values, "hooksConfig")
            if switches.get("enabled") is False:
                yield f"{path} turns hooksConfig.enabled off, so keelmark's hooks do not run. Remove that setting."
            elif isinstance(switches.get("disabled"), list) and _HOOK_NAME in switches["disabled"]:
                yield f"{path} lists keelmark under hooksConfig.disabled. Run `/hooks enable keelmark` in Gemini CLI."

    def transcripts_under(self, folder: Path) -> Iterator[Path]:
        return files_ending_in(folder, _SUFFIXES)

    def own_transcripts(self) -> Iterator[Path]:
        for chats in sorted(self.home().glob("tmp/*/chats")):
            yield from self.transcripts_under(chats)

    def session_id(self, transcript: Path) -> str:
        """A subagent's record is in a folder named after its parent, and does not itself name that session."""
        header = document_header(transcript) or next(filter(_is_header, opening_rows(transcript)), {})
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


def _is_header(row: dict[str, Any]) -> bool:
    return bool(text_field(row, "sessionId")) and "projectHash" in row


def _in_session_folder(transcript: Path) -> bool:
    return len(transcript.parent.name) == 36 and transcript.parent.name.count("-") == 4
