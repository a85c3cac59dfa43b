"""The tools that an MCP server has described so far, so that a change to one stands out."""

from __future__ import annotations

from collections.abc import Hashable

from keelmark.events.event import Json, objects_in, text_field


class McpTools:
    def __init__(self) -> None:
        self._known: dict[str, Json] = {}  # The latest description of every tool, also of one since removed.
        self._offered: dict[Hashable, set[str]] = {}  # By channel: the names in its last whole listing.
        self._listing: dict[Hashable, set[str]] = {}  # By channel: the names in the pages so far.

    def see(self, result: Json, channel: Hashable, *, first_page: bool) -> Json:
        """What one page of `tools/list` adds: `tools` that are new or different, and `changes`. Empty if nothing."""
        if first_page:
            self._listing[channel] = set()
        listing, offered = self._listing.get(channel), self._offered.get(channel)
        tools: list[Json] = []
        changes: list[Json] = []
        for tool in objects_in(result.get("tools")):
            name = text_field(tool, "name")
            before, self._known[name] = self._known.get(name), tool
            if before != tool:
                tools.append(tool)
            if before not in (None, tool):
                changes.append({"tool": name, "change": "changed", "before": before})
            elif offered is not None and name not in offered:
                changes.append({"tool": name, "change": "added", "before": None})
            if listing is not None:
                listing.add(name)
        if listing is not None and not result.get("nextCursor"):
            for name in sorted((offered or set()) - listing):
                changes.append({"tool": name, "change": "removed", "before": self._known[name]})
            self._offered[channel] = self._listing.pop(channel)
        if changes:
            return {"changes": changes, "tools": tools}
        return {"tools": tools} if tools else {}
