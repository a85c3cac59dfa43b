"""`keelmark team serve`, `key` and `hooks`."""

from __future__ import annotations

import ssl
import sys
from pathlib import Path
from typing import Any

import click

from keelmark.cli.options import json_option, store_option
from keelmark.cli.team_commands.opening import load_settings, open_archive, storage_options, team_options
from keelmark.cli.terminal import print_json, say
from keelmark.proof.errors import KeelmarkError


@click.command("serve")
@team_options
@click.option("--port", type=click.IntRange(0, 65535), default=8471, show_default=True, help="0 takes any free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--tls-cert", type=click.Path(exists=True, dir_okay=False), help="Serve HTTPS with this PEM chain.")
@click.option("--tls-key", type=click.Path(exists=True, dir_okay=False), help="Its private key.")
@click.option("--url", metavar="URL", help="The address that browsers use, if that is not where it listens.")
@storage_options
@click.option("--oidc-issuer", metavar="URL", help="For single sign-on. The redirect URI is URL/auth/callback.")
@click.option("--oidc-client-id", metavar="ID", help="Its secret goes in $KEELMARK_TEAM_OIDC_CLIENT_SECRET.")
@click.option("--group", "groups", metavar="NAME=ROLE", multiple=True, help="Give a group a role. Repeatable.")
def serve_(
    data: Path,
    port: int,
    host: str,
    tls_cert: str | None,
    tls_key: str | None,
    groups: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> None:
    """Take pushes, and serve the UI. Options from --url on are saved in DIR/team.toml for later commands.

    \b
    Examples:
      keelmark team serve --data ./archive
      keelmark team serve --data ./archive --database postgresql://keelmark@db/keelmark \\
        --bucket s3://evidence --lock 1y
    """
    if not all("=" in group for group in groups):
        raise click.UsageError("--group takes a group and a role, as in --group security=auditor.")
    given["roles"] = dict(group.rpartition("=")[::2] for group in groups)
    _check_certificate(tls_cert, tls_key)
    with open_archive(data, create=True, **given) as archive:
        from keelmark.serving import listen
        from keelmark.team.archive.settings import save_settings
        from keelmark.team.server.app import create_team_app, serve

        archive.objects.check()
        listener, url = listen(host, port)
        url = url.replace("http:", "https:") if tls_cert else url
        app = create_team_app(archive, url)
        save_settings(data, **given)
        if as_json:
            print_json({"url": url, "key": str(archive.key.key)})
        else:
            say(f"The archive is at {url}")
            say(f"Its key, for `keelmark trust add`: {archive.key.key}")
            say(f"To push or sign in, make a token: keelmark team token --data {data} --role writer|auditor|admin")
        sys.stdout.flush()
        serve(app, listener, tls_cert, tls_key)


def _check_certificate(certificate: str | None, private_key: str | None) -> None:
    try:
        if certificate or private_key:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", private_key, password="")
    except OSError:
        raise KeelmarkError("--tls-cert and --tls-key must be a PEM certificate and its unencrypted key") from None


@click.command(short_help="Print the key that the archive cosigns with.")
@team_options
def key(data: Path, as_json: bool) -> None:
    """Print the key that the archive cosigns with, to hand to those who will trust it.

    \b
    Example:
      keelmark team key --data ./archive
    """
    from keelmark.witness.key import WitnessKey

    vkey = str(WitnessKey.load(load_settings(data).key_path).key)
    if as_json:
        print_json({"key": vkey})
    else:
        say(vkey)


@click.command()
@click.option("--agent", required=True, type=click.Choice(["claude-code", "codex"]))
@json_option
@store_option
def hooks(agent: str, as_json: bool) -> None:
    """Print hooks for an agent's managed settings. They record into the default store of whoever runs the agent.

    They name this installation of keelmark, so run it from where keelmark will be on each machine.

    \b
    Example:
      keelmark team hooks --agent claude-code > /etc/claude-code/managed-settings.d/keelmark.json
    """
    from keelmark.team.managed_hooks import managed_hooks

    print_json(managed_hooks(agent))


COMMANDS = [serve_, key, hooks]
