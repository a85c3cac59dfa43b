"""Record any MCP client: wrap a server, proxy a remote one, or edit the clients' configuration."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from keelmark.capture.mcp import DEFAULT_PORT
from keelmark.capture.mcp.clients import CLIENTS, find_configs, named_config
from keelmark.cli.options import PATH, group_json_option, json_option, open_store, store_option, store_path

if TYPE_CHECKING:
    from keelmark.capture.mcp.install import FilePlan

name_option = click.option("--name", metavar="NAME", help="What to call the server in the record.")


@click.group("mcp")
@group_json_option
@store_option
def command() -> None:
    """Record what passes between any MCP client and its servers.

    \b
    Example:
      keelmark mcp install --apply
    """


@command.command(context_settings={"allow_interspersed_args": False})
@name_option
@store_option
@click.argument("server", metavar="-- CMD...", nargs=-1, required=True)
def wrap(name: str | None, server: tuple[str, ...]) -> None:
    """Run a stdio server, and record its traffic. A client starts this in the server's place.

    \b
    Example:
      keelmark mcp wrap --name files -- npx -y @modelcontextprotocol/server-filesystem ~/notes
    """
    from keelmark.capture.mcp import stdio

    stdio.wrap(list(server), name, store_path())


@command.command()
@click.option("--upstream", metavar="URL", required=True, help="The server's Streamable HTTP or SSE address.")
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 takes any.")
@name_option
@json_option
@store_option
def serve(upstream: str, port: int, name: str | None, as_json: bool) -> None:
    """Stand between clients and a remote server, on loopback, and record their traffic.

    Headers such as a static bearer token are passed on and never recorded. OAuth sign-in does not work through it;
    for that, wrap a bridge that signs in, such as `npx -y mcp-remote URL`.

    \b
    Example:
      keelmark mcp serve --upstream https://example.com/mcp
    """
    from keelmark.capture.mcp.http_proxy import HttpProxy

    proxy = HttpProxy(upstream, port, name, store_path())
    url, origin, session = proxy.url, proxy.upstream.origin, proxy.tap.session_id
    if as_json:
        click.echo(json.dumps({"url": url, "upstream": origin, "session": session}))
    else:
        click.echo(f"Point the client at {url}\nRecording {origin} as session {session}. Stop with Ctrl-C.")
    proxy.run()


@command.command()
@click.option("--apply", is_flag=True, help="Write the changes, after backing each file up.")
@click.option("--uninstall", is_flag=True, help="Start the servers directly again. The store is kept.")
@click.option("--client", "clients", type=click.Choice(CLIENTS), multiple=True, help="Only this client. Repeatable.")
@click.option("--config", "paths", metavar="FILE", type=PATH, multiple=True, help="Only this file. Repeatable.")
@click.option("--portable", is_flag=True, help="Write no path of this machine: use PATH and the default store.")
@json_option
@store_option
def install(
    apply: bool, uninstall: bool, clients: tuple[str, ...], paths: tuple[str, ...], portable: bool, as_json: bool
) -> int:
    """Put every local server of every client behind `mcp wrap`. Without --apply, only show the changes.

    \b
    Example:
      keelmark mcp install --client cursor --apply
    """
    from keelmark.capture.mcp.install import Planner
    from keelmark.capture.mcp.launch import PORTABLE, Launcher
    from keelmark.cli.terminal import print_json, say

    if portable and store_path():
        raise click.UsageError("--portable writes no path, so it cannot be used with --store")
    launcher = None if uninstall else PORTABLE if portable else Launcher.of_this_machine(str(open_store().path))
    files = [named_config(path) for path in dict.fromkeys(paths)] or find_configs(clients or CLIENTS)
    plans = list(map(Planner(launcher).plan, files))
    for plan in plans:
        if not as_json:
            _print_plan(plan)
        if apply:
            plan.apply()
        if plan.moved_backups and not as_json:
            say(f"  {plan.moved_backups}", "yellow")
        if plan.error:
            say(f"Error: {plan.error}", "red", err=True)
        elif plan.written and not as_json:
            say(f"  Written. The old file is {plan.backup}")
    if as_json:
        print_json([plan.to_json() for plan in plans])
    else:
        say(_summary(plans, apply, uninstall))
    return 2 if any(plan.error for plan in plans) else 0


def _print_plan(plan: FilePlan) -> None:
    from keelmark.cli.terminal import print_diff, say

    if plan.servers:
        say(f"{plan.file.path} ({plan.file.client})" if plan.file.client else str(plan.file.path))
    for server in plan.servers:
        verb = {"keep": "unchanged", "skip": "skipped"}.get(server.action, server.action)
        say(f"  {server.name}: {verb}" + (f", {server.reason}" if server.reason else ""))
        if server.serve:
            say(f"    {server.serve}")
    if plan.change:
        print_diff(plan.change.diff())
    if plan.warning:
        say(f"  Warning: {plan.warning}", "yellow")


def _summary(plans: list[FilePlan], apply: bool, uninstall: bool) -> str:
    from keelmark.capture.install.backups import backups_beside

    if any(plan.written for plan in plans):
        return "Restart the clients." if uninstall else "Restart the clients, use a tool, then try `keelmark list`."
    if not apply and any(backups_beside(plan.file.path) for plan in plans):
        return "Nothing was written. Add --apply to make any changes, and to move older backups out of git's reach."
    if not apply and any(plan.change for plan in plans):
        return "Nothing was written. Add --apply to make these changes."
    if any(plan.servers or plan.error for plan in plans):
        return "No settings were changed." if any(plan.moved_backups for plan in plans) else "Nothing was changed."
    return "No client here has MCP servers configured. Name a file with --config, or run this in the project's folder."
