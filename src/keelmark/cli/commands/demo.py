"""Record, seal, verify and trace an example, in a scratch store."""

from __future__ import annotations

import shlex
import tempfile
import zipfile
from pathlib import Path

import click

from keelmark.api import verify
from keelmark.capture.example_agent import record_example, record_poisoned_ticket
from keelmark.catalogue.investigation import analyse
from keelmark.cli.commands.show import print_timeline
from keelmark.cli.findings import print_incident
from keelmark.cli.options import json_option, store_option
from keelmark.cli.terminal import print_json, say, write
from keelmark.export.bundle import seal
from keelmark.session import InStore, read
from keelmark.store.store import Store
from keelmark.verify.manifest import RECORDS_MEMBER
from keelmark.verify.render import render_text


@click.command("demo")
@json_option
@store_option
def command(as_json: bool) -> int:
    """Record an agent, seal it, verify it, edit one byte and verify again; then trace a poisoned ticket.

    Everything goes into a new temporary folder, which stays until you remove it. Your own store, trust file and
    agents are not touched.

    \b
    Example:
      keelmark demo
    """
    folder = Path(tempfile.mkdtemp(prefix="keelmark-demo-"))
    session = record_example(Store(folder / "store", trust_new_keys=False), folder)
    bundle, edited = folder / "example.zip", folder / "edited.zip"
    key = str(seal(session, bundle).signer)
    edit_one_byte(bundle, edited, b"1 failed", b"0 failed")
    good, bad = verify(bundle, key=key), verify(edited, key=key)
    poisoned = record_poisoned_ticket(session.store, folder)
    example = read(InStore(session), keep_other=False)
    clean, incidents = (analyse(each, follow=False).incidents for each in (example, read(InStore(poisoned))))
    if as_json:
        traced = {"clean": [each.to_json() for each in clean], "incidents": [each.to_json() for each in incidents]}
        print_json({"folder": str(folder), "key": key, "sealed": good.to_json(), "edited": bad.to_json(), **traced})
    else:
        say("1. A scripted agent was recorded through keelmark's hooks.", "yellow")
        print_timeline(example.events)
        say()
        say(f"2. The session was sealed into {bundle}, and verified.", "yellow")
        write(render_text(good, checks=False) + "\n\n")
        say('3. One byte was edited in a copy, so that "1 failed" reads "0 failed".', "yellow")
        write(render_text(bad, checks=False) + "\n\n")
        say(
            f"4. That session has {len(clean) or 'no'} incidents. In a second one, the agent read a poisoned ticket.",
            "yellow",
        )
        for number, incident in enumerate(incidents, 1):
            print_incident(number, incident.to_json())
        say(f"Look around with `keelmark list --store {session.store.path}`, then `why last` or `graph last`.")
        say(f"Then remove the demo's folder: rm -r {shlex.quote(str(folder))}")
        say("To record your own agent, run `keelmark init`.")
    return 0 if good and bad.verdict == "tampered" and incidents and not clean else 1


def edit_one_byte(bundle: Path, edited: Path, old: bytes, new: bytes) -> None:
    with zipfile.ZipFile(bundle) as original, zipfile.ZipFile(edited, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in original.namelist():
            content = original.read(name)
            copy.writestr(name, content.replace(old, new, 1) if name == RECORDS_MEMBER else content)
