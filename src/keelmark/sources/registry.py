"""The known sources, by the name that their records carry."""

from __future__ import annotations

from keelmark.sources.claude_code import ClaudeCode
from keelmark.sources.mcp import Mcp
from keelmark.sources.sdk import Sdk
from keelmark.sources.source import Source

SOURCES: dict[str, type[Source]] = {source.name: source for source in (ClaudeCode, Mcp, Sdk)}
