"""Rank the actions that outside content steered, and the secrets that went out."""

from __future__ import annotations

from pathlib import Path

import click

from keelmark.cli.findings import follow_option, open_analysis, print_incident, rules_option, warn_of_damage
from keelmark.cli.options import json_option, open_store, say_if_blank, store_option
from keelmark.cli.progress import track
from keelmark.cli.session_names import session_argument
from keelmark.cli.terminal import print_json, say
from keelmark.forensics.results import SEVERITIES, rank
from keelmark.sources.events import Json
from keelmark.verify.wording import count_of


@click.command("incident")
@session_argument("target", "[SESSION|BUNDLE]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every session in the store.")
@click.option("--fail-on", type=click.Choice(SEVERITIES), help="Exit with 1 if an incident is at least this severe.")
@click.option(
    "--seal",
    "excerpt",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a bundle in which only the cited records are readable.",
)
@rules_option
@follow_option
@json_option
@store_option
def command(
    target: str | None,
    everything: bool,
    fail_on: str | None,
    excerpt: Path | None,
    rule_files: tuple[Path, ...],
    follow: bool,
    as_json: bool,
) -> int:
    """Show each incident hop by hop, from where a value came from to what was done with it.

    The records are checked first. The exit status is 1 if they fail, or if --fail-on is met.

    \b
    Examples:
      keelmark incident last --seal excerpt.zip
      keelmark incident --all --fail-on high
    """
    if everything == (target is not None):
        raise click.UsageError("Name one session or bundle, such as `last`, or pass --all.")
    if target is None:
        if excerpt or rule_files or not follow:
            raise click.UsageError("--seal, --rules and --no-follow need one session, not --all.")
        incidents, status = _of_store(as_json)
    else:
        incidents, status = _of_session(target, excerpt, rule_files, follow, as_json)
    return int(status or bool(fail_on and any(rank(each["severity"]) >= rank(fail_on) for each in incidents)))


def _print(incidents: list[Json], as_json: bool, summary: str) -> None:
    if as_json:
        print_json(incidents)
        return
    for number, incident in enumerate(incidents, 1):
        print_incident(number, incident)
    say(f"{len(incidents) or 'No'} incident{'s' * (len(incidents) != 1)} in {summary}")


def _of_store(as_json: bool) -> tuple[list[Json], int]:
    from keelmark.index.catalogue import Filter, all_incidents, find_sessions

    store = open_store()
    if say_if_blank(store, as_json):
        return [], 0
    incidents = all_incidents(store, track)
    page = find_sessions(store, Filter(integrity="damaged"), refresh=False, partial=False)
    damaged = [session for session in page.sessions if not session["written_off"]]
    for session in damaged:
        problem = f"{session['verdict'].upper()}: session {session['id']}: {session['problem']}"
        say(f"{problem}. Run `keelmark verify --all`.", "red", err=True)
    total = sum(page.sources.values())
    _print(incidents, as_json, f"{total:,} session{'s' * (total != 1)}.")
    return incidents, len(damaged)


def _of_session(
    target: str, excerpt: Path | None, rule_files: tuple[Path, ...], follow: bool, as_json: bool
) -> tuple[list[Json], int]:
    evidence, analysis = open_analysis(target, follow, rule_files)
    family = analysis.links.family()
    found = sorted((each for one in family for each in one.incidents), key=lambda e: -rank(e.severity))
    status = warn_of_damage(analysis)
    incidents = [each.to_json() | {"integrity": "damaged" if status else "intact"} for each in found]
    risk = max((each.risk for each in family), key=lambda each: each.score)
    checked = "FAIL their check" if status else "are intact"
    hint = f" `keelmark flags` shows the {len(analysis.flags)} flagged." if analysis.flags else ""
    calls = count_of(sum(len(each.calls) for each in family), "call")
    summary = f"{calls}. The records {checked}. Risk: {risk.level}, {risk.score} of 100.{hint}"
    _print(incidents, as_json, summary)
    if excerpt:
        from keelmark.export.incident_excerpt import seal_incidents

        for path, records in seal_incidents(evidence, found, excerpt):
            say(f"Sealed the {records} cited records into {path}.", err=as_json)
        if not incidents:
            say(f"Nothing was cited, so {excerpt} was not written.", err=True)
    return incidents, status
