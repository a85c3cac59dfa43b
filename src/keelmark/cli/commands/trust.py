"""List, add or remove the signers that you trust."""

from __future__ import annotations

import click

from keelmark.cli.options import json_option, store_option
from keelmark.cli.terminal import print_json, say
from keelmark.proof.errors import KeelmarkError
from keelmark.store.trust_file import distrust_key, trust_key
from keelmark.verify.api import load_trust, user_trust_file
from keelmark.verify.trust import parse_given_key


@click.group("trust", invoke_without_command=True)
@json_option
@store_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """Edit your trust file, which `verify` uses when you give it no --key or --trust.

    \b
    Example:
      keelmark trust add keelmark/... --label "build server"
    """
    if context.invoked_subcommand is None:
        context.invoke(list_keys, as_json=as_json)


@command.command("list")
@json_option
@store_option
def list_keys(as_json: bool) -> None:
    """List the trusted signers."""
    keys = [str(key) for key in load_trust().policy.logs]
    if as_json:
        print_json({"file": user_trust_file(), "keys": keys})
        return
    say(f"{user_trust_file()} trusts{':' if keys else ' nobody.'}")
    for key in keys:
        say(f"  {key}")


@command.command()
@click.argument("vkey")
@click.option("--label", default="", help="A comment to keep beside the key.")
@store_option
def add(vkey: str, label: str) -> None:
    """Trust a signer. Get the key from its owner, never from the bundle."""
    key = parse_given_key(vkey)
    say(f"You now trust {key.name}." if trust_key(key, label) else f"You already trust {key.name}.")


@command.command()
@click.argument("vkey")
@store_option
def remove(vkey: str) -> None:
    """Stop trusting a signer."""
    key = parse_given_key(vkey)
    if not distrust_key(key):
        raise KeelmarkError(f"{key.name} is not in your trust file; `keelmark trust list` shows what is")
    say(f"You no longer trust {key.name}.")
