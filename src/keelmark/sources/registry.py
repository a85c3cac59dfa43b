"""The known sources, by the name that their records carry."""

from __future__ import annotations

from keelmark.sources.agents.claude_code import ClaudeCode
from keelmark.sources.agents.codex import Codex
from keelmark.sources.agents.cursor import Cursor
from keelmark.sources.agents.gemini import Gemini
from keelmark.sources.agents.gemini_telemetry import GeminiTelemetry
from keelmark.sources.imports.attestroot import Attestroot
from keelmark.sources.imports.chat import Chat
from keelmark.sources.imports.numbat import Numbat
from keelmark.sources.imports.otel import Otel
from keelmark.sources.imports.wakeprint import Wakeprint
from keelmark.sources.mcp.source import Mcp
from keelmark.sources.sdk.source import Sdk
from keelmark.sources.source import Source

_KNOWN_SOURCES: tuple[type[Source], ...] = (
    ClaudeCode,
    Codex,
    Cursor,
    Gemini,
    GeminiTelemetry,
    Mcp,
    Sdk,
    Otel,
    Numbat,
    Wakeprint,
    Attestroot,
    Chat,
)
SOURCES: dict[str, type[Source]] = {source.name: source for source in _KNOWN_SOURCES}
