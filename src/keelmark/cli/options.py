"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from keelmark.store.store import Store

Function = TypeVar("Function", bound=Callable[..., Any])

_STORE_KEY = "keelmark.store"


def _remember_store(context: click.Context, _option: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta[_STORE_KEY] = value


store_option = click.option(
    "--store",
    metavar="DIR",
    expose_value=False,
    callback=_remember_store,
    help="The store. Default: $KEELMARK_STORE, else ~/.local/share/keelmark.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def trust_options(function: Function) -> Function:
    """Passes `keys` and `policy_file`."""
    keys = click.option("--key", "keys", metavar="VKEY", multiple=True, help="Demand this signer. Repeatable.")
    policy = click.option("--trust", "policy_file", metavar="FILE", help="Demand a signer in this tlog-policy file.")
    return keys(policy(function))


def store_path() -> str | None:
    """The last --store on the command line, wherever it stood."""
    return click.get_current_context().meta.get(_STORE_KEY)


def open_store() -> Store:
    from keelmark.store.store import Store

    return Store(store_path())
