"""What `report` and `export` do before and after they write."""

from __future__ import annotations

import os
from pathlib import Path

from keelmark.catalogue.phrases import unread_text
from keelmark.cli.options import store_path
from keelmark.cli.terminal import say, shorten
from keelmark.export.checked import Checked
from keelmark.proof.errors import KeelmarkError
from keelmark.session.evidence import open_evidence
from keelmark.verify.trust import Trust


def check_evidence(
    target: str,
    output: Path | None,
    trust: Trust,
    min_grade: str | None = None,
    *,
    include_secrets: bool,
    follow: bool = False,
) -> Checked:
    if output and output.exists() and os.path.exists(target) and output.samefile(target):
        raise KeelmarkError(f"{output} is the evidence itself; choose another --output")
    evidence = open_evidence(target, store_path(), include_secrets=include_secrets)
    return Checked(evidence, trust, min_grade, follow=follow)


def say_verdict(checked: Checked) -> int:
    """Warns of anything short of `verified`, and of what was left out. Returns the exit status."""
    result = checked.result
    if not result:
        colour = "red" if checked.exit_code else "yellow"
        say(f"{result.verdict.upper()}: {checked.mask(result.last_failure)}. The output says so.", colour, err=True)
    if result.intact and checked.unread:
        say(f"The risk is unknown. Not read: {unread_text(checked.unread)}. The output says so.", "yellow", err=True)
    if others := checked.sub_sessions:
        listed = shorten(" ".join(others), 500)
        say(f"Its sub-agents are not included. Run this on their sessions too: {listed}", "yellow", err=True)
    if checked.evidence.include_secrets:
        say("Secrets were NOT masked.", "yellow", err=True)
    return checked.exit_code
