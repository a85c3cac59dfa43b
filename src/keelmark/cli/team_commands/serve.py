"""`keelmark team serve`."""

from __future__ import annotations

import ssl
import sys
from pathlib import Path
from typing import Any

import click

from keelmark.cli.team_commands.opening import storage_options, using_archive
from keelmark.cli.team_commands.without_archive import team_options
from keelmark.cli.terminal import print_json, say
from keelmark.proof.errors import KeelmarkError
from keelmark.serving import listen
from keelmark.team.archive.settings import save_settings
from keelmark.team.server.app import create_team_app, serve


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
    with using_archive(data, create=True, **given) as archive:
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


COMMANDS = [serve_]
