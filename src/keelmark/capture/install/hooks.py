"""Adds keelmark's hooks to an agent's JSON settings, and takes them out again."""

from __future__ import annotations

import codecs
import json
import re
import shlex
import sys
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from keelmark.capture.agents.agent import Agent
from keelmark.capture.install.config_change import ConfigChange, read_config
from keelmark.proof.errors import UnreadableError
from keelmark.sources.events import objects_in, text_field
from keelmark.store.store import Store

HOOK_SCRIPT = Path(__file__).absolute().parent.parent / "run_hook.py"
HOOK_TIMEOUT_SECONDS = 15

_MARKER = "keelmark/capture/run_hook.py"


def hook_command(agent: str, store: Store) -> str:
    """Output would reach the model, and exit status 2 would block it, even from a Python whose script is gone."""
    command = shlex.join([sys.executable, "-I", "-S", str(HOOK_SCRIPT), agent, str(store.path)])
    return f"{command} >/dev/null 2>&1 || true"


def parse_settings(path: Path, data: bytes) -> dict[str, Any]:
    try:
        settings = json.loads(data.decode("utf-8-sig").rstrip() or "{}")
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"{path} is not UTF-8 JSON ({error}). It was left alone; fix it and try again") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not isinstance(hooks, dict) or not all(isinstance(groups, list) for groups in hooks.values()):
        raise UnreadableError(f'{path} must be an object whose "hooks" maps events to lists. It was left alone')
    return dict(settings)


def installed_commands(settings: dict[str, Any]) -> dict[str, str]:
    """Our command under each event that has one."""
    return {
        event: handler["command"]
        for event, groups in settings.get("hooks", {}).items()
        for group in objects_in(groups)
        for handler in objects_in(group.get("hooks"))
        if _is_ours(handler)
    }


def hooks_write_to(agent: Agent, store: Store) -> bool:
    with suppress(UnreadableError, OSError, ValueError):
        path = agent.settings_file()
        commands = installed_commands(parse_settings(path, read_config(path)))
        return any(str(store.path) in shlex.split(command) for command in commands.values())
    return False


def plan_hooks(agent: Agent, store: Store, *, uninstall: bool = False) -> ConfigChange:
    path = agent.settings_file()
    before = read_config(path)
    settings = parse_settings(path, before)
    handler = {"type": "command", "command": hook_command(agent.name, store), "timeout": HOOK_TIMEOUT_SECONDS}
    edited = _with_hooks(deepcopy(settings), {} if uninstall else dict.fromkeys(agent.hook_events, handler))
    return ConfigChange(path, before, before if edited == settings else _written_like(before, edited))


def _is_ours(handler: Any) -> bool:
    return isinstance(handler, dict) and _MARKER in text_field(handler, "command")


def _with_hooks(settings: dict[str, Any], wanted: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Ours are updated where they stand. A group, event or table goes only if our leaving empties it."""
    had_ours = installed_commands(settings)
    hooks = settings.setdefault("hooks", {}) if wanted else settings.get("hooks", {})
    for event in dict.fromkeys([*had_ours, *wanted]):
        groups, to_place = hooks.setdefault(event, []), [wanted[event]] if event in wanted else []
        for group in objects_in(groups):
            if any(map(_is_ours, objects_in(group.get("hooks")))):
                group["hooks"] = [
                    to_place.pop() if _is_ours(each) else each
                    for each in group["hooks"]
                    if to_place or not _is_ours(each)
                ]
                if not group["hooks"]:
                    groups[:] = [each for each in groups if each is not group]
        if to_place:
            groups.append({"hooks": to_place})
        if not groups:
            del hooks[event]
    if had_ours and not hooks:
        del settings["hooks"]
    return settings


def _written_like(before: bytes, settings: dict[str, Any]) -> bytes:
    """Keeps the file's indentation, line ends and byte order mark."""
    indent = re.search(rb'\n([ \t]+)"', before)
    text = json.dumps(settings, indent=indent[1].decode() if indent else 2, ensure_ascii=False)
    text += "\n" if before.endswith(b"\n") or not before else ""
    data = text.replace("\n", "\r\n" if b"\r\n" in before else "\n").encode(errors="backslashreplace")
    return codecs.BOM_UTF8 + data if before.startswith(codecs.BOM_UTF8) else data
