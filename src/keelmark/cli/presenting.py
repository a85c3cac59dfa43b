"""What `report` and `export` do before and after they write."""

from __future__ import annotations

import os
from pathlib import Path

from keelmark.catalogue.phrases import unread_text
from keelmark.cli.options import store_path
from keelmark.cli.terminal import say, shorten
from keelmark.export.subject import Subject
from keelmark.proof.errors import KeelmarkError
from keelmark.session import Location, locate


def locate_evidence(target: str, output: Path | None) -> Location:
    if output and output.exists() and os.path.exists(target) and output.samefile(target):
        raise KeelmarkError(f"{output} is the evidence itself; choose another --output")
    return locate(target, store_path())


def say_verdict(subject: Subject) -> int:
    """Warns of anything short of `verified`, and of what was left out. Returns the exit status."""
    result = subject.result
    if not result:
        colour = "red" if subject.exit_code else "yellow"
        say(
            f"{result.verdict.upper()}: {subject.reading.mask(result.last_failure)}. The output says so.",
            colour,
            err=True,
        )
    if result.intact and subject.unread:
        say(f"The risk is unknown. Not read: {unread_text(subject.unread)}. The output says so.", "yellow", err=True)
    if others := subject.sub_sessions:
        listed = shorten(" ".join(others), 500)
        say(f"Its sub-agents are not included. Run this on their sessions too: {listed}", "yellow", err=True)
    if subject.reading.include_secrets:
        say("Secrets were NOT masked.", "yellow", err=True)
    return subject.exit_code
