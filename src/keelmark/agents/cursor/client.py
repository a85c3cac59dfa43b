"""Where Cursor keeps its hooks and transcripts."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keelmark.agents.client import HOOK_TIMEOUT_SECONDS, Agent
from keelmark.capture.transcripts.files import files_ending_in, opening_rows
from keelmark.events.event import object_field
from keelmark.proof.errors import UnreadableError


class CursorAgent(Agent):
    name = "cursor"
    title = "Cursor"
    programs = ("cursor", "cursor-agent")
    # None of these is asked for permission: such a hook must answer, and its answer would block or approve.
    hook_events = (
        "sessionStart", "beforeSubmitPrompt", "postToolUse", "postToolUseFailure", "afterAgentResponse",
        "subagentStop", "preCompact", "stop", "sessionEnd",
    )  # fmt: skip
    groups_hooks = False
    allows_comments = True

    def home(self) -> Path:
        return Path.home() / ".cursor"

    def settings_file(self) -> Path:
        return self.home() / "hooks.json"

    def handler(self, event: str, command: str) -> dict[str, Any]:
        """Silence is reported to block a prompt. The shell answers, so that it does even if Python is gone."""
        answer = '{"continue":true}' if event == "beforeSubmitPrompt" else "{}"
        return {"command": f"{command}; echo '{answer}'", "timeout": HOOK_TIMEOUT_SECONDS}

    def required_settings(self) -> dict[str, Any]:
        return {"version": 1}

    def hook_blockers(self, settings: dict[str, Any]) -> Iterator[str]:
        if "version" not in settings:
            yield f"{self.settings_file()} has no version, which Cursor requires. Run `keelmark init`."

    def transcripts_under(self, folder: Path) -> Iterator[Path]:
        return files_ending_in(folder, (".jsonl",))

    def own_transcripts(self) -> Iterator[Path]:
        for folder in sorted(self.home().glob("projects/*/agent-transcripts")):
            yield from self.transcripts_under(folder)

    def session_id(self, transcript: Path) -> str:
        """A transcript names its conversation only in its file name."""
        for row in opening_rows(transcript):
            if row.get("role") in ("user", "assistant") and "content" in object_field(row, "message"):
                return transcript.stem
        raise UnreadableError(
            f"{transcript} is not a Cursor transcript: no UTF-8 JSON line near its start has a role and a message"
        )
