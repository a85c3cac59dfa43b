"""The argument that names a session, and how a shell completes it."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from glob import escape, glob
from typing import Any

import click
from click.shell_completion import CompletionItem

from keelmark.cli.options import Function, store_path
from keelmark.proof.errors import KeelmarkError
from keelmark.store.store import Store

_PLAIN = r"[\w.-]+"  # A shell inserts a completion unquoted, and the agent chose the id.


def session_argument(name: str, metavar: str, **settings: Any) -> Callable[[Function], Function]:
    return click.argument(name, metavar=metavar, shell_complete=complete_session, **settings)


def complete_session(context: click.Context, argument: click.Parameter, typed: str) -> list[CompletionItem]:

    names = ["last"]
    with context.scope(cleanup=False), suppress(KeelmarkError, OSError):
        names += [session.id for session in Store(store_path()).sessions()]
    found = [CompletionItem(name) for name in names if name.startswith(typed) and re.fullmatch(_PLAIN, name)]
    if "BUNDLE" not in (argument.metavar or ""):
        return found
    if not found:
        return [CompletionItem(typed, type="file")]
    return found + [CompletionItem(name) for name in glob(f"{escape(typed)}*.zip") if re.fullmatch(_PLAIN, name)]
