"""What capture needs to know about a coding agent: where its settings and its transcripts are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keelmark.events.bookkeeping import MAIN_FILE
from keelmark.proof.errors import UnreadableError

HOOK_TIMEOUT_SECONDS = 15


class Agent(ABC):
    name: str
    title: str
    hook_events: tuple[str, ...]
    programs: tuple[str, ...]  # What it is called on the PATH.

    groups_hooks = True  # An event lists groups of handlers, and not the handlers themselves.
    trusts_by_position = False  # Moving another hook in the file would switch that hook off.
    allows_comments = False  # In its settings.
    has_documents = False  # A transcript can be one JSON document, and not lines.
    splits_sessions = False  # One session can go on in a second file beside the first.

    @abstractmethod
    def home(self) -> Path:
        """The agent's own folder."""

    def is_installed(self) -> bool:
        from shutil import which

        return self.home().is_dir() or any(map(which, self.programs))

    @abstractmethod
    def settings_file(self) -> Path:
        """The user-level file that holds its hooks."""

    def managed_files(self) -> list[Path]:
        """The files in which an administrator sets hooks for every user."""
        return []

    def handler(self, event: str, command: str) -> dict[str, Any]:
        """The entry in its settings that runs `command`."""
        return {"type": "command", "command": command, "timeout": HOOK_TIMEOUT_SECONDS}

    def required_settings(self) -> dict[str, Any]:
        """What a file must say for its hooks to be read."""
        return {}

    @abstractmethod
    def hook_blockers(self, settings: dict[str, Any]) -> Iterator[str]:
        """Why installed hooks would not run, each with what to do about it."""

    @abstractmethod
    def transcripts_under(self, folder: Path) -> Iterator[Path]:
        """The transcripts in a folder and its subfolders."""

    @abstractmethod
    def own_transcripts(self) -> Iterator[Path]:
        """The transcripts that the agent keeps on this machine."""

    @abstractmethod
    def session_id(self, transcript: Path) -> str:
        """Raises UnreadableError if the file is not one of this agent's transcripts."""

    def recognises(self, path: Path) -> bool:
        try:
            return bool(self.session_id(path))
        except UnreadableError:
            return False

    def side_files(self, transcript: Path, session_id: str) -> dict[str, Path]:
        """The files that come with a main transcript and exist now, by the name that each gets in the ledger."""
        return {}

    def ledger_name(self, transcript: Path, session_id: str) -> str:
        """What the transcript itself is called in that session's ledger."""
        return MAIN_FILE

    def companions(self, transcript: Path) -> list[Path]:
        """The other transcripts of its session, for when the user names this one alone. May read files."""
        return []

    def moved_to(self, transcript: Path) -> Path | None:
        """Where the agent has put a transcript that is no longer at its path."""
        return None
