"""The argument that names a session, and how a shell completes it."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from keelmark.cli.options import Function, store_path
from keelmark.proof.errors import KeelmarkError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def session_argument(name: str, metavar: str, **settings: Any) -> Callable[[Function], Function]:
    return click.argument(name, metavar=metavar, shell_complete=_complete, **settings)


def _complete(context: click.Context, argument: click.Parameter, typed: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    from keelmark.store.store import Store

    names = ["last"]
    with context.scope(cleanup=False), suppress(KeelmarkError, OSError):
        names += [session.id for session in Store(store_path()).sessions()]
    # A shell inserts a completion unquoted, and the agent chose the id.
    found = [CompletionItem(name) for name in names if name.startswith(typed) and re.fullmatch(r"[\w.-]+", name)]
    return found or [CompletionItem(typed, type="file")] * ("BUNDLE" in (argument.metavar or ""))
