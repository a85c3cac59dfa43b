"""Check that each source sees what its manifest claims."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from keelmark.capture.conformance.suite import check_sources, sources_page
from keelmark.cli.options import json_option, store_option
from keelmark.cli.terminal import print_json, say
from keelmark.formats.registry import SOURCES, source_named
from keelmark.verify.wording import count_of


@click.command("conformance")
@click.argument("names", metavar="[SOURCE]...", nargs=-1, type=click.Choice(list(SOURCES)))
@click.option(
    "--fixtures",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Run the fixtures in DIR/SOURCE/CASE, not those that come with keelmark.",
)
@click.option("--table", is_flag=True, help="Print what each source can see, as Markdown, and run nothing.")
@json_option
@store_option
def command(names: tuple[str, ...], fixtures: Path | None, table: bool, as_json: bool) -> int:
    """Run every source's fixtures in scratch stores, and fail a source whose manifest claims more than they show.

    \b
    Example:
      keelmark conformance otel codex
    """
    sources = [source_named(name) for name in names or SOURCES]
    if table:
        for line in sources_page(sources):
            say(line)
        return 0
    reports = list(check_sources(sources, fixtures))
    if as_json:
        print_json([asdict(report) for report in reports])
    for report in [] if as_json else reports:
        line = f"{'ok' if report.ok else 'FAILED':<8}{report.source:<18}{count_of(len(report.fixtures), 'fixture')}"
        say(line, "green" if report.ok else "red")
        for fault in report.faults:
            say(f"        {fault}")
    return 0 if all(report.ok for report in reports) else 1
