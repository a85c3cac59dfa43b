"""Reads the records that the MCP proxies write."""

from __future__ import annotations

from keelmark.sources.source import Source


class Mcp(Source):
    name = "mcp"
