"""Import transcripts, telemetry and other recorders' evidence."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import click

from keelmark.capture.importers.formats import SOURCE_NAMES
from keelmark.capture.importers.input_file import as_path
from keelmark.capture.importers.run import Import, ImportReport
from keelmark.cli.options import PATH, json_option, open_store, store_option
from keelmark.cli.progress import track
from keelmark.cli.sync_report import print_sync_report
from keelmark.cli.terminal import say
from keelmark.verify.wording import count_of


@click.command("import", epilog=f"SOURCE is one of: {', '.join(SOURCE_NAMES)}.")
@click.argument("words", metavar="[SOURCE] PATH...", nargs=-1, required=True, type=PATH)
@click.option("--session", metavar="ID", help="Put everything in this one session, such as a conversation's traces.")
@json_option
@store_option
def command(words: tuple[str, ...], session: str | None, as_json: bool) -> int:
    """Import files, folders, or `-` for standard input. With no SOURCE, each file's format is recognised.

    Importing twice adds nothing, a file that grew adds its new part, and an import grades D1 at most. The exit
    status is 1 if a file failed its own format's integrity check, and 2 if one could not be imported.

    \b
    Examples:
      keelmark import traces.otlp.jsonl.gz logs.otlp.jsonl
      keelmark import claude-code ~/backup/.claude/projects
      ssh build cat traces.jsonl | keelmark import -
    """
    source, paths = _split_off_source(words)
    with ExitStack() as cleanup:
        report = Import(open_store(), source, session, track).run([as_path(path, cleanup) for path in paths])
    status = print_sync_report(report, as_json)
    if not as_json:
        _print_findings(report)
    return 1 if any(not result["ok"] for result in report.checks) else status


def _split_off_source(words: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    first, exists = words[0], Path(words[0]).exists()
    if first in SOURCE_NAMES and words[1:]:
        return first, words[1:]
    if first in SOURCE_NAMES and not exists:
        raise click.UsageError(f"Name the files or folders to import after {first!r}.")
    if words[1:] and not exists and first.replace("-", "").isalpha():
        raise click.UsageError(f"{first!r} is neither a file nor a source. The sources are {', '.join(SOURCE_NAMES)}.")
    return None, words


def _print_findings(report: ImportReport) -> None:
    passed = [result for result in report.checks if result["ok"]]
    if passed:
        say(f"{count_of(len(passed), 'file')} passed the format's own checks, which do not establish an author.")
    for result in report.checks:
        if failed := [check["reason"] for check in result["checks"] if not check["ok"]]:
            say(f"{result['path']} FAILED its own checks: {'; '.join(failed)}.", "red", err=True)
            say(f"It is kept in {result['session']}, with that on record as a gap.", "red", err=True)
