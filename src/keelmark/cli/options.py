"""Options that several commands share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from keelmark.cli.terminal import confirm, say
from keelmark.export.output_file import is_stream, refuse_protected
from keelmark.export.replacing import can_seal_again, is_bundle, is_unedited_output
from keelmark.proof.errors import KeelmarkError
from keelmark.store.store import Records, Store
from keelmark.verify.api import load_trust
from keelmark.verify.wording import printable

Function = TypeVar("Function", bound=Callable[..., Any])
Strings = tuple[str, ...]

PATH = click.Path(readable=False)  # A shell completes it. Whoever opens it says what is wrong with it.

_INPUT_PARAMETERS = ("target", "policy_file", "tsa_ca", "sigstore_root", "rule_files")
_STORE_KEY, _JSON_KEY = "keelmark.store", "keelmark.json"


def _remember_store(context: click.Context, _option: click.Parameter, value: str | None) -> None:
    if value == "":  # As from an unset variable. The default store is unlikely to be the one meant.
        raise click.BadParameter("it is empty; name a folder")
    if value is not None:
        context.meta[_STORE_KEY] = value


def _remember_json(context: click.Context, _option: click.Parameter, value: bool) -> bool:
    """So that --json also counts before the command."""
    context.meta[_JSON_KEY] = wanted = bool(value or context.meta.get(_JSON_KEY))
    return wanted


store_option = click.option(
    "--store",
    metavar="DIR",
    type=PATH,
    expose_value=False,
    callback=_remember_store,
    help="The store. Default: $KEELMARK_STORE, else ~/.local/share/keelmark.",
)
json_option = click.option("--json", "as_json", is_flag=True, callback=_remember_json, help="Print JSON.")
group_json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember_json, help="Print JSON, if the command reports."
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
replace_option = click.option("--yes", "-y", is_flag=True, help="Replace a file that is already there without asking.")


def trust_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `trust`: exactly what these options give, or with none of them, what `keelmark trust` lists."""

    @click.option("--key", "keys", metavar="VKEY", multiple=True, help="Demand this signer, or count this witness.")
    @click.option("--trust", "policy_file", metavar="FILE", type=PATH, help="Demand a signer in this tlog-policy file.")
    @click.option("--tsa-ca", metavar="PEM", type=PATH, multiple=True, help="Count timestamps under this root CA.")
    @click.option(
        "--sigstore-root", metavar="FILE", type=PATH, multiple=True, help="Count Rekor entries under this trusted root."
    )
    @wraps(function)
    def with_trust(
        *, keys: Strings, policy_file: str | None, tsa_ca: Strings, sigstore_root: Strings, **others: Any
    ) -> Any:

        return function(trust=load_trust(keys, policy_file, tsa_ca, sigstore_root), **others)

    return with_trust


def store_path() -> str | None:
    """The last --store on the command line, wherever it stood."""
    return click.get_current_context().meta.get(_STORE_KEY)


def open_store() -> Store:

    return Store(store_path())


def clear_output(
    path: Path, yes: bool, *, bundle: bool = False, archived: Records | None = None, inputs: Iterable[str] = ()
) -> None:
    """Returns only if the command may write `path`. Call it before any other work.

    With no terminal to ask on, a file is replaced only if keelmark wrote it and nothing is lost with it. `bundle` says
    that a bundle is to be written: of the session `archived`, or else from the store.
    """

    given = [click.get_current_context().params.get(name) for name in _INPUT_PARAMETERS]
    named = [each for value in given if value for each in (value if isinstance(value, tuple) else [value])]
    refuse_protected(path, [*inputs, *named])
    if yes or is_stream(path) or not path.is_file() or not path.stat().st_size:
        return

    if not is_bundle(path):
        loss = "" if is_unedited_output(path) else ", and is not a file as keelmark wrote it"
    elif bundle and can_seal_again(path, archived or open_store()):
        loss = ""
    else:
        loss = ", and is a bundle that may be the only copy of its records"
    if sys.stdin.isatty():
        confirm(f"{printable(str(path))} already exists{loss}. Replace it?", yes)
    elif loss:
        raise KeelmarkError(f"{path} already exists{loss}. Choose another name, or pass --yes to replace it")


def say_if_blank(store: Store, as_json: bool) -> bool:
    """An empty folder is a store with nothing in it. A missing one stays an error, as its name may be mistyped."""

    is_blank = store.path.is_dir() and not any(store.path.iterdir())
    if is_blank:
        say("[]" if as_json else f"There are no sessions in {store.path}.")
    return is_blank
