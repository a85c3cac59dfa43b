"""What capture needs to know about a coding agent: where its settings and its transcripts are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class Agent(ABC):
    name: str
    title: str
    hook_events: tuple[str, ...]

    @abstractmethod
    def home(self) -> Path:
        """The agent's own folder."""

    @abstractmethod
    def settings_file(self) -> Path:
        """The user-level file that holds its hooks."""

    @abstractmethod
    def hook_blockers(self, settings: dict[str, Any]) -> Iterator[str]:
        """Why installed hooks would not run, each with what to do about it."""

    @abstractmethod
    def transcripts_under(self, folder: Path) -> Iterator[Path]:
        """The main transcripts in a folder and its subfolders."""

    @abstractmethod
    def own_transcripts(self) -> Iterator[Path]:
        """The main transcripts that the agent keeps on this machine."""

    @abstractmethod
    def session_id(self, transcript: Path) -> str:
        """Raises UnreadableError if the file is not one of this agent's transcripts."""

    @abstractmethod
    def files_of(self, transcript: Path) -> dict[str, Path]:
        """A session's files that exist now, by the name that each gets in the ledger."""

    def named_session(self, transcript: Path) -> str | None:
        """The session id, if the file's name gives it."""
        return None
