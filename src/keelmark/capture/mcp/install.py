"""`keelmark mcp install`: plans the change to each client's configuration."""

from __future__ import annotations

import codecs
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keelmark.capture.install.backups import move_backups
from keelmark.capture.install.config_change import MAX_CONFIG_BYTES, ConfigChange
from keelmark.capture.mcp import DEFAULT_PORT
from keelmark.capture.mcp.clients import ConfigFile
from keelmark.capture.mcp.launch import JsonConfig, Launcher, Place, Relaunch, TomlConfig, unwrap
from keelmark.events.event import Json, object_field, text_field
from keelmark.proof.errors import KeelmarkError, explain

_SERVER_TABLES = ("mcpServers", "servers", "mcp_servers")
_URL_FIELDS = ("httpUrl", "url", "serverUrl")
# The user and password, the query and fragment, and a part of the path that is long enough to be a key.
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/?#]*(?=@)|(?<=[?#]).+|(?<=[^/]/)[^/?#]{16,}")


class ServerPlan(NamedTuple):
    name: str
    action: str  # wrap, unwrap, keep or skip.
    reason: str = ""
    serve: str = ""  # For a remote server, the command that records it.


@dataclass
class FilePlan:
    file: ConfigFile
    servers: list[ServerPlan] = field(default_factory=list)
    change: ConfigChange | None = None
    warning: str = ""
    error: str = ""
    written: bool = False
    backup: str = ""
    moved_backups: str = ""

    def apply(self) -> None:
        """A failure is kept in `error`, so that the other files still get their turn."""
        try:
            self.moved_backups = move_backups(self.file.path)
            if self.change:
                self.backup, self.written = str(self.change.apply() or ""), True
        except (KeelmarkError, OSError) as error:
            self.error = explain(error)

    def to_json(self) -> Json:
        return {
            **self.file._asdict(),
            "path": str(self.file.path),
            "servers": [server._asdict() for server in self.servers],
            "diff": self.change.diff() if self.change else [],
            **{name: getattr(self, name) for name in ("warning", "error", "written", "backup", "moved_backups")},
        }


class Planner:
    """With no launcher, a planner plans to take keelmark out again."""

    def __init__(self, launcher: Launcher | None) -> None:
        self._launcher = launcher
        self._ports: dict[str, int] = {}  # Each remote server needs a port of its own.

    def plan(self, file: ConfigFile) -> FilePlan:
        plan = FilePlan(file)
        try:
            self._fill(plan)
        except OSError as error:
            return FilePlan(file, error=explain(error))
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            return FilePlan(file, error=f"{file.path} was left alone: {cause}. Fix that, and run this again")
        if plan.change and file.shared and self._launcher and os.path.isabs(self._launcher.program):
            plan.warning = (
                "This file belongs to the project, and the change puts paths of this machine into it. "
                "Do not commit it so, or use --portable, which needs keelmark on everyone's PATH."
            )
        return plan

    def _fill(self, plan: FilePlan) -> None:
        path = plan.file.path
        with path.open("rb") as opened:
            before = opened.read(MAX_CONFIG_BYTES + 1)
        if len(before) > MAX_CONFIG_BYTES:
            raise ValueError(f"it is larger than {MAX_CONFIG_BYTES >> 20} MiB")
        reader = TomlConfig if path.suffix.lower() == ".toml" else JsonConfig
        old_text = before.decode("utf-8-sig")
        config, relaunches = reader(old_text), {}
        if not isinstance(config.settings, dict):
            raise ValueError("it does not hold a JSON object")
        for place, entry in _entries(config.settings):
            server, relaunch = self._plan_server(place[-1], entry)
            plan.servers.append(server)
            if relaunch:
                relaunches[place] = relaunch
        if relaunches:
            text = config.edited(relaunches)
            _check_edit(reader(old_text).settings, relaunches, reader(text).settings)
            mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
            plan.change = ConfigChange(path, before, mark + text.encode(errors="backslashreplace"))

    def _plan_server(self, name: str, entry: Json) -> tuple[ServerPlan, Relaunch | None]:
        command, args = text_field(entry, "command"), entry.get("args", [])
        usable = isinstance(args, list) and all(isinstance(argument, str) for argument in args)
        if self._launcher is None:
            relaunch = unwrap(command, args) if usable else None
            return ServerPlan(name, "unwrap") if relaunch else ServerPlan(name, "keep", "not recorded"), relaunch
        url = next(filter(None, (text_field(entry, each) for each in _URL_FIELDS)), "")
        if url and (not command or entry.get("type") not in (None, "stdio")):
            return self._plan_remote(name, url), None
        if not command or not usable:
            return ServerPlan(name, "skip", 'it needs a "command", and "args" that are all text'), None
        if _is_a_command_line(command):
            return ServerPlan(name, "skip", 'its "command" holds arguments; move them to "args"'), None
        if "PYTHONHOME" in object_field(entry, "env"):
            return ServerPlan(name, "skip", "the PYTHONHOME that it sets would keep keelmark from starting"), None
        relaunch = self._launcher.wrap(name, command, args)
        return ServerPlan(name, "wrap") if relaunch else ServerPlan(name, "keep", "already recorded"), relaunch

    def _plan_remote(self, name: str, url: str) -> ServerPlan:
        port = self._ports.setdefault(url, DEFAULT_PORT + len(self._ports))
        shown = _URL_CREDENTIALS.sub("...", url)
        serve = ["keelmark", "mcp", "serve", "--name", name, "--port", str(port), "--upstream", shown]
        fill_in = "" if shown == url else ", with its full URL"
        reason = f"it is remote. To record it, run this{fill_in}, and give the client the address that it prints"
        return ServerPlan(name, "skip", reason, shlex.join(serve))


def _entries(settings: Json) -> Iterator[tuple[Place, Json]]:
    """Claude Code keeps each project's private servers in the user's file."""
    projects = object_field(settings, "projects")
    scopes: list[tuple[Place, Json]] = [(("projects", name), object_field(projects, name)) for name in projects]
    for place, scope in [((), settings), *scopes]:
        for table in _SERVER_TABLES:
            for name, entry in object_field(scope, table).items():
                if isinstance(entry, dict):
                    yield (*place, table, name), entry


def _is_a_command_line(command: str) -> bool:
    """Some clients split such a command themselves, which they would not do once it is an argument."""
    first, *rest = command.split() or [""]
    return bool(rest) and not os.path.exists(command) and ("/" not in first or os.path.isfile(first))


def _check_edit(settings: Any, relaunches: dict[Place, Relaunch], edited: Any) -> None:
    """The edited text must mean what the old one did, but for the planned change."""
    for (place, old), (_, new) in zip(_entries(settings), _entries(edited)):
        if relaunch := relaunches.get(place):
            relaunch.apply(old)
            new.setdefault("args", [])
    if settings != edited:
        raise ValueError("its layout is one that keelmark cannot edit safely")
