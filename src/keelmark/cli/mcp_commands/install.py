"""Put the servers of MCP clients behind `keelmark mcp wrap`."""

from __future__ import annotations

import click

from keelmark.capture.install.config_change import backups_beside
from keelmark.capture.mcp.install import CLIENTS, FilePlan, Planner, find_configs, named_config
from keelmark.capture.mcp.launch import PORTABLE, Launcher
from keelmark.cli.options import PATH, json_option, open_store, store_option, store_path
from keelmark.cli.terminal import print_diff, print_json, say


@click.command("install")
@click.option("--apply", is_flag=True, help="Write the changes, after backing each file up.")
@click.option("--uninstall", is_flag=True, help="Start the servers directly again. The store is kept.")
@click.option("--client", "clients", type=click.Choice(CLIENTS), multiple=True, help="Only this client. Repeatable.")
@click.option("--config", "paths", metavar="FILE", type=PATH, multiple=True, help="Only this file. Repeatable.")
@click.option("--portable", is_flag=True, help="Write no path of this machine: use PATH and the default store.")
@json_option
@store_option
def command(
    apply: bool, uninstall: bool, clients: tuple[str, ...], paths: tuple[str, ...], portable: bool, as_json: bool
) -> int:
    """Put every local server of every client behind `mcp wrap`. Without --apply, only show the changes.

    \b
    Example:
      keelmark mcp install --client cursor --apply
    """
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
    if any(plan.written for plan in plans):
        return "Restart the clients." if uninstall else "Restart the clients, use a tool, then try `keelmark list`."
    if not apply and any(backups_beside(plan.file.path) for plan in plans):
        return "Nothing was written. Add --apply to make any changes, and to move older backups out of git's reach."
    if not apply and any(plan.change for plan in plans):
        return "Nothing was written. Add --apply to make these changes."
    if any(plan.servers or plan.error for plan in plans):
        return "No settings were changed." if any(plan.moved_backups for plan in plans) else "Nothing was changed."
    return "No client here has MCP servers configured. Name a file with --config, or run this in the project's folder."
