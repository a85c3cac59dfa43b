"""The known sources, by the name that their records carry."""

from __future__ import annotations

from keelmark.sources.claude_code import ClaudeCode
from keelmark.sources.codex import Codex
from keelmark.sources.cursor import Cursor
from keelmark.sources.gemini import Gemini
from keelmark.sources.gemini_telemetry import GeminiTelemetry
from keelmark.sources.imported import IMPORTED_SOURCES
from keelmark.sources.mcp import Mcp
from keelmark.sources.sdk import Sdk
from keelmark.sources.source import Source

_KNOWN_SOURCES: tuple[type[Source], ...] = (
    ClaudeCode,
    Codex,
    Cursor,
    Gemini,
    GeminiTelemetry,
    Mcp,
    Sdk,
    *IMPORTED_SOURCES,
)
SOURCES: dict[str, type[Source]] = {source.name: source for source in _KNOWN_SOURCES}
