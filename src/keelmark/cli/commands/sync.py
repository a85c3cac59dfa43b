"""Take in new transcript lines and uncaptured sessions, and sign them."""

from __future__ import annotations

import click

from keelmark.capture.sync import Intake
from keelmark.cli.options import json_option, open_store, store_option
from keelmark.cli.sync_report import print_sync_report
from keelmark.cli.terminal import track


@click.command("sync")
@json_option
@store_option
def command(as_json: bool) -> int:
    """Take in new transcript lines and sessions that ran with hooks off, and sign everything.

    \b
    Example:
      keelmark sync
    """
    return print_sync_report(Intake(open_store(), track).sync(), as_json)
