"""`keelmark team list`, `export`, `erase`, `hold` and `retain`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from keelmark.cli.options import yes_option
from keelmark.cli.privacy_options import only_option
from keelmark.cli.team_commands.opening import open_archive, operator, print_items, team_options
from keelmark.cli.terminal import confirm, print_json, read_values, say
from keelmark.proof.seqs import Seqs

if TYPE_CHECKING:
    from keelmark.team.archive.archive import Archive


def _key_of(archive: Archive, name: str) -> str:
    from keelmark.team.archive.listing import find_session

    with archive.database.open() as db:
        return find_session(db, None, name).key


@click.command("list", short_help="List the sessions.")
@click.argument("text", required=False)
@team_options
@click.option("--limit", "-n", type=click.IntRange(1, 10_000), default=100, show_default=True)
def list_(text: str | None, data: Path, limit: int, as_json: bool) -> None:
    """List the most recently active sessions, or those with TEXT in their id, name, project, machine or owner.

    \b
    Example:
      keelmark team list -n 20 --data ./archive
    """
    with open_archive(data) as archive:
        from keelmark.index.catalogue import Filter
        from keelmark.team.archive.listing import list_sessions

        archive.record(operator(), "list", what="sessions")
        with archive.database.open() as db:
            found = list_sessions(db, None, Filter(text=text), "active", True, 0, limit).sessions
    shown = found if as_json else [each | {"machine": ", ".join(each["labels"])} for each in found]
    print_items(shown, ("key", "id", "machine", "records", "risk", "name"), "There is no such session.", as_json)


@click.command(short_help="Seal a session into a bundle.")
@click.argument("name", metavar="SESSION")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: KEY.keelmark.zip.")
@only_option("Only these records stay readable.")
@click.option("--include-secrets", is_flag=True, help="Leave in those that the machine sent.")
@team_options
def export(name: str, output: Path | None, only: Seqs | None, include_secrets: bool, data: Path, as_json: bool) -> None:
    """Seal a session into a bundle that verifies with its machine's key. Name it by its id or its key.

    \b
    Example:
      keelmark team export SESSION -o evidence.zip --data ./archive
    """
    with open_archive(data) as archive:
        from keelmark.team.archive.reading import ArchivedSession
        from keelmark.team.archive.sealing import seal_archived

        session = ArchivedSession(archive, _key_of(archive, name))
        path = output or Path(f"{session.key}.keelmark.zip")
        archive.record(operator(), "export", session=session.key, only=str(only or ""), secrets=include_secrets)
        signer = seal_archived(session, path, only, include_secrets=include_secrets)
    if as_json:
        print_json({"path": str(path), "session": session.id, "records": session.size(), "signer": str(signer)})
    say(f"Wrote {path}. Its machine's key is {signer}", err=as_json)


@click.command()
@click.argument("name", metavar="[SESSION]", required=False)
@only_option("Only the events at these records.")
@click.option("--value", "values", metavar="TEXT", multiple=True, help="Only records with this text. `-` reads a line.")
@click.option("--dry-run", is_flag=True, help="Only show what would be erased.")
@yes_option
@team_options
def erase(
    name: str | None, only: Seqs | None, values: tuple[str, ...], dry_run: bool, yes: bool, data: Path, as_json: bool
) -> int:
    """Take content out of the archive for good. Its bundles still verify.

    The exit status is 1 if a hold, the minimum retention period or Object Lock kept anything from being erased.

    \b
    Examples:
      keelmark team erase SESSION --data ./archive
      keelmark team erase --value jo@example.com --data ./archive
    """
    if name is None and (only or not values):
        raise click.UsageError("Name one session, or give --value alone to erase it from every session.")
    with open_archive(data) as archive:
        from keelmark.cli.erasure_report import print_outcomes, print_problems
        from keelmark.store.erasure.plan import Request
        from keelmark.team.archive import erasure

        request = Request(only, read_values(values))
        keys = erasure.all_sessions(archive) if name is None else [_key_of(archive, name)]
        outcomes = []
        if dry_run or not yes:
            outcomes = erasure.erase(archive, operator(), keys, request, dry_run=True)
            print_outcomes("This would erase:" if dry_run else "This will erase, for good:", outcomes, err=as_json)
            keys = [] if dry_run else [each.session for each in outcomes if not each.problem]
        if keys:
            confirm("Erase?", yes)
            outcomes = erasure.erase(archive, operator(), keys, request) + [each for each in outcomes if each.problem]
            print_outcomes("Erased, and recorded the erasure:", outcomes, err=as_json)
            if not all(each.problem for each in outcomes):
                say(erasure.BEYOND_REACH, err=as_json)
        if not outcomes:
            say("There is nothing to erase.", err=as_json)
    if as_json:
        print_json({"dry_run": dry_run, "sessions": [each._asdict() for each in outcomes]})
    return print_problems(outcomes)


@click.command(short_help="Place, release or list legal holds.")
@click.argument("name", metavar="[SESSION]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every session, including those still to come.")
@click.option("--reason", default="", metavar="TEXT", help="Recorded with the hold or its release.")
@click.option("--release", is_flag=True, help="Lift the hold.")
@team_options
def hold(name: str | None, everything: bool, reason: str, release: bool, data: Path, as_json: bool) -> None:
    """Keep a session from being erased or expiring; in a bucket, by a legal hold. With no argument, list the holds.

    \b
    Example:
      keelmark team hold SESSION --reason "case 2027-14" --data ./archive
    """
    if (name is not None and everything) or (name is None and not everything and (release or reason)):
        raise click.UsageError("Name one session, or give --all.")
    with open_archive(data) as archive:
        from keelmark.team.archive.holds import load_policy, set_hold

        if name is not None or everything:
            set_hold(archive, operator(), None if name is None else _key_of(archive, name), reason, release=release)
        holds = list(load_policy(archive).holds.values())
    shown = holds if as_json else [each | {"session": each["session"] or "(every session)"} for each in holds]
    print_items(shown, ("since", "session", "by", "reason"), "There are no holds.", as_json)


@click.command()
@click.option("--min", "minimum", metavar="PERIOD", help="Nothing younger than this can be erased.")
@click.option("--max", "maximum", metavar="PERIOD", help="Content older than this expires. Its commitments stay.")
@yes_option
@team_options
def retain(minimum: str | None, maximum: str | None, yes: bool, data: Path, as_json: bool) -> int:
    """Show or change the retention periods, and expire what is due. By default everything is kept.

    A period is like 12h, 90d, 6w or 7y, or `none`. It counts from when a record reached the archive.
    In a bucket, each later upload is locked for at least the minimum, and that cannot be undone.

    \b
    Example:
      keelmark team retain --min 180d --max 2y --data ./archive
    """
    with open_archive(data) as archive:
        from keelmark.cli.erasure_report import print_outcomes, print_problems
        from keelmark.store.erasure.policy import check_periods, format_period, parse_period
        from keelmark.team.archive.erasure import expire
        from keelmark.team.archive.holds import load_policy, set_retention

        old = load_policy(archive)
        least = old.minimum if minimum is None else parse_period(minimum)
        most = old.maximum if maximum is None else parse_period(maximum)
        if (least, most) != (old.minimum, old.maximum):
            check_periods(least, most)
            if (least or 0) < (old.minimum or 0):
                confirm(f"Shorten the minimum period from {format_period(old.minimum)}? The change is recorded.", yes)
            if due := expire(archive, most, dry_run=True):
                print_outcomes(
                    "This will expire at once, for good:", [e._replace(problem="") for e in due], err=as_json
                )
                confirm("Go ahead?", yes)
            set_retention(archive, operator(), least, most)
        expired = expire(archive, most)
    if as_json:
        print_json({"minimum": least, "maximum": most, "expired": [each._asdict() for each in expired]})
    else:
        say(f"Minimum: {format_period(least)}. Maximum: {format_period(most)}.")
        print_outcomes("Expired:", expired)
    return print_problems(expired)


COMMANDS = [list_, export, erase, hold, retain]
