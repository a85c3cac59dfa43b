"""The known sources, by the name that their records carry. Each is loaded when a session needs it."""

from __future__ import annotations

from keelmark.proof.lazy import load_class
from keelmark.sources.source import Source

SOURCES = {
    "claude-code": "keelmark.sources.agents.claude_code:ClaudeCode",
    "codex": "keelmark.sources.agents.codex:Codex",
    "cursor": "keelmark.sources.agents.cursor:Cursor",
    "gemini": "keelmark.sources.agents.gemini:Gemini",
    "gemini-telemetry": "keelmark.sources.agents.gemini_telemetry:GeminiTelemetry",
    "mcp": "keelmark.sources.mcp.source:Mcp",
    "sdk": "keelmark.sources.sdk.source:Sdk",
    "otel": "keelmark.sources.imports.otel:Otel",
    "numbat": "keelmark.sources.imports.numbat:Numbat",
    "wakeprint": "keelmark.sources.imports.wakeprint:Wakeprint",
    "attestroot": "keelmark.sources.imports.attestroot:Attestroot",
    "chat": "keelmark.sources.imports.chat:Chat",
}


def source_named(name: str) -> type[Source]:
    """The base class stands in for a source that this version does not know."""
    return load_class(SOURCES[name]) if name in SOURCES else Source
