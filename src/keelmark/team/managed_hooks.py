"""Hooks for an agent's managed settings, which apply to every user of a machine."""

from __future__ import annotations

from keelmark.agents.clients import AGENTS
from keelmark.capture.install.hooks import hook_command
from keelmark.events.event import Json
from keelmark.store.store import Store

_PLACEHOLDER = "/keelmark-store-of-each-user"
_DEFAULT_STORE = '"${XDG_DATA_HOME:-$HOME/.local/share}/keelmark"'


def managed_hooks(name: str) -> Json:
    agent = AGENTS[name]
    command = hook_command(name, Store(_PLACEHOLDER)).replace(_PLACEHOLDER, _DEFAULT_STORE)
    return {"hooks": {event: [{"hooks": [agent.handler(event, command)]}] for event in agent.hook_events}}
