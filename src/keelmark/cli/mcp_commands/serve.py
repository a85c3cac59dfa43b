"""Stand between clients and a remote MCP server."""

from __future__ import annotations

import json
import sys

import click

from keelmark.capture.mcp import DEFAULT_PORT
from keelmark.capture.mcp.http_proxy import HttpProxy
from keelmark.cli.options import json_option, store_option, store_path
from keelmark.cli.terminal import say


@click.command("serve")
@click.option("--upstream", metavar="URL", required=True, help="The server's Streamable HTTP or SSE address.")
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 takes any.")
@click.option("--name", metavar="NAME", help="What to call the server in the record.")
@json_option
@store_option
def command(upstream: str, port: int, name: str | None, as_json: bool) -> None:
    """Stand between clients and a remote server, on loopback, and record their traffic.

    Headers such as a static bearer token are passed on and never recorded. OAuth sign-in does not work through it;
    for that, wrap a bridge that signs in, such as `npx -y mcp-remote URL`.

    \b
    Example:
      keelmark mcp serve --upstream https://example.com/mcp
    """
    proxy = HttpProxy(upstream, port, name, store_path())
    url, origin, session = proxy.url, proxy.upstream.origin, proxy.tap.session_id
    if as_json:
        say(json.dumps({"url": url, "upstream": origin, "session": session}))
    else:
        say(f"Point the client at {url}")
        say(f"Recording {origin} as session {session}. Stop with Ctrl-C.")
    sys.stdout.flush()
    proxy.run()
