"""Install the hooks, and take in past sessions."""

from __future__ import annotations

import re

import click

from keelmark.agents.clients import AGENTS, find_agents
from keelmark.anchor.services import WELL_KNOWN_AUTHORITIES, Service, configured_services, remember
from keelmark.capture.install.config_change import ConfigChange, move_backups
from keelmark.capture.install.hooks import plan_hooks, steps_left
from keelmark.capture.sync import Intake
from keelmark.catalogue.catalogue import start_cataloguing
from keelmark.cli import terminal
from keelmark.cli.options import json_option, open_store, store_option, yes_option
from keelmark.cli.progress import track
from keelmark.cli.sync_report import print_sync_report
from keelmark.cli.terminal import confirm, print_diff, print_json, say
from keelmark.proof.errors import KeelmarkError
from keelmark.store.background import start_jobs
from keelmark.store.log import StoreLog
from keelmark.store.store import Store


def offer_anchoring(store: Store, *, ask: bool) -> None:
    if configured_services(store):
        return
    say()
    say("Only you vouch for these records' times. A timestamp authority can too: it gets one hash, nothing else.")
    for number, (name, url, _) in enumerate(WELL_KNOWN_AUTHORITIES, 1):
        say(f"  {number}  {name:<9} {url}")
    while ask and (answer := _answer("Use one? Give its number, another's URL, or nothing for none: ")):
        known = {str(number): each for number, each in enumerate(WELL_KNOWN_AUTHORITIES, 1)}
        _, url, root = known.get(answer, ("", answer, "its root certificate"))
        try:
            service = Service("tsa", url)
        except KeelmarkError as error:
            say(f"That was not understood: {error}.")
            continue
        remember(store, service)
        start_jobs(store)
        say(f"Each new head now goes to {url}. For its timestamps to count, give {root} to `keelmark trust add`.")
        return
    say("None is in use. To start at any time: keelmark anchor --tsa URL")


def _answer(question: str) -> str:
    answer = terminal.ask(question).strip()
    return "" if answer.lower() in ("n", "no", "none") else answer


@click.command("init")
@click.option(
    "--agent", "names", type=click.Choice(list(AGENTS)), multiple=True, help="Repeatable. Default: all found."
)
@click.option("--uninstall", is_flag=True, help="Remove keelmark's hooks. The store is kept.")
@yes_option
@json_option
@store_option
def command(names: tuple[str, ...], uninstall: bool, yes: bool, as_json: bool) -> int:
    """Show the change to the agent's settings, ask, install the hooks, and take in past sessions.

    \b
    Example:
      keelmark init --agent claude-code
    """
    store = open_store()
    agents = [AGENTS[name] for name in dict.fromkeys(names)] or (list(AGENTS.values()) if uninstall else find_agents())
    if not names and not uninstall:
        say(f"Found {', '.join(agent.title for agent in agents)}.", err=as_json)
    changes = [change for agent in agents if (change := plan_hooks(agent, store, uninstall=uninstall))]
    for change in changes:
        _print_change(change, as_json)
    if changes:
        confirm("Make this change?", yes)
    else:
        say("There are no hooks to remove." if uninstall else "The hooks are already installed.", err=as_json)
    if not uninstall:
        with StoreLog.locked(store):  # Fails here, before the agent is touched, if the store cannot be written.
            pass
    for agent in agents:
        if moved := move_backups(agent.settings_file()):
            say(moved, "yellow", err=as_json)
    for change in changes:
        backup = change.apply()
        say(f"Wrote {change.path}." + (f" The old file is {backup}" if backup else ""), err=as_json)
    report = None if uninstall else Intake(store, track).sync(agents)
    start_cataloguing(store, len(report.new) if report else 0)
    steps = [] if uninstall else [step for agent in agents for step in steps_left(agent, store)]
    if as_json:
        changed = [str(change.path) for change in changes]
        print_json({"changed": changed, "sync": report and report.to_json(), "next_steps": steps})
    elif report:
        print_sync_report(report, as_json=False)
        say(f"New sessions are recorded in {store.path}. Restart any agent that is running, then try `keelmark list`.")
        offer_anchoring(store, ask=not yes)
        for step in steps:
            say(f"Still to do: {step}", "yellow")
    return 0


def _print_change(change: ConfigChange, as_json: bool) -> None:
    """One long command repeats for every event, so it is spelled out once."""
    lines = change.diff()
    commands = dict.fromkeys(re.findall(r'"((?:[^"\\]|\\.)*run_hook\.py(?:[^"\\]|\\.)*)"', "\n".join(lines)))
    names = {text: f"<hook {number}>" if len(commands) > 1 else "<hook>" for number, text in enumerate(commands, 1)}
    for text, name in names.items():
        lines = [line.replace(f'"{text}"', name) for line in lines]
    print_diff(lines, err=as_json)
    for text, name in names.items():
        say(f'{name} is "{text}"', err=as_json)
