"""The known sources, by the name that their records carry. Each is loaded when a session needs it."""

from __future__ import annotations

from keelmark.events.source import Source
from keelmark.proof.lazy import load_class

SOURCES = {
    "claude-code": "keelmark.agents.claude_code.reader:ClaudeCode",
    "codex": "keelmark.agents.codex.reader:Codex",
    "cursor": "keelmark.agents.cursor.reader:Cursor",
    "gemini": "keelmark.agents.gemini.reader:Gemini",
    "gemini-telemetry": "keelmark.formats.imports.gemini_telemetry:GeminiTelemetry",
    "mcp": "keelmark.formats.mcp.source:Mcp",
    "sdk": "keelmark.formats.sdk.source:Sdk",
    "otel": "keelmark.formats.imports.otel:Otel",
    "numbat": "keelmark.formats.imports.numbat:Numbat",
    "wakeprint": "keelmark.formats.imports.wakeprint:Wakeprint",
    "attestroot": "keelmark.formats.imports.attestroot:Attestroot",
    "chat": "keelmark.formats.imports.chat:Chat",
}


def source_named(name: str) -> type[Source]:
    """The base class stands in for a source that this version does not know."""
    return load_class(SOURCES[name]) if name in SOURCES else Source
