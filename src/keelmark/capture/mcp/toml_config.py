"""Changes how a server is started in a TOML file, and keeps its comments and layout."""

from __future__ import annotations

import tomllib
from typing import Any

from keelmark.capture.mcp.launch import Place, Relaunch

_ADDED_ARGS = "added by keelmark"


class TomlConfig:
    """Raises ValueError, with the line and the cause, if the text does not parse."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.settings = tomllib.loads(text)

    def edited(self, relaunches: dict[Place, Relaunch]) -> str:
        import tomlkit

        crlf = self._text.count("\r\n") == self._text.count("\n") > 0
        document = tomlkit.parse(self._text.replace("\r\n", "\n") if crlf else self._text)
        for place, relaunch in relaunches.items():
            entry: Any = document
            for name in place:
                entry = entry[name]
            _relaunch(entry, relaunch)
        text = document.as_string()
        if not self._text.endswith("\n"):
            text = text.removesuffix("\n")
        return text.replace("\n", "\r\n") if crlf else text


def _relaunch(entry: Any, relaunch: Relaunch) -> None:
    import tomlkit

    # The server's own command moves between the two fields as it was written, in either kind of quotes.
    args, wrapped = entry.get("args"), relaunch.dropped > 0
    own = args[relaunch.dropped - 1] if wrapped else entry["command"]
    own = tomlkit.value(own.as_string())
    added = [*relaunch.added[:-1], own] if relaunch.added else []
    entry["command"] = relaunch.command if added else own
    if args is None:
        entry["args"] = added
        if isinstance(entry, tomlkit.items.Table):
            entry["args"].comment(_ADDED_ARGS)
        return
    for _ in range(relaunch.dropped):
        del args[0]
    for argument in reversed(added):
        args.insert(0, argument)
    if not args and _ADDED_ARGS in args.trivia.comment:
        del entry["args"]
