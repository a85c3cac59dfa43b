"""Every source that keelmark can read: the coding agents, and the formats that verify.py leaves out."""

from keelmark.agents.claude_code.reader import ClaudeCode
from keelmark.agents.codex.reader import Codex
from keelmark.agents.cursor.reader import Cursor
from keelmark.agents.gemini.reader import Gemini
from keelmark.events.reader import SessionReader
from keelmark.events.source import Source
from keelmark.formats.readers import READERS
from keelmark.verify.examine import Examination

SOURCES: dict[str, type[Source]] = {reader.name: reader for reader in (ClaudeCode, Codex, Cursor, Gemini)} | READERS


def source_named(name: str) -> type[Source]:
    """The base class stands in for a source that this version does not know."""
    return SOURCES.get(name, Source)


def examine(session_id: str) -> Examination:
    """A pass over a session's records that interprets every source."""
    return Examination(SessionReader(session_id))
