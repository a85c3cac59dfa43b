"""The chain of custody, from capture to sealing, with what each step rests on."""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.catalogue.phrases import one_line
from keelmark.events.bookkeeping import ERASURE_REASONS
from keelmark.events.event import text_field
from keelmark.events.registry import source_named
from keelmark.export.checked import Checked, Link
from keelmark.export.report.blocks import (
    BAD,
    CODE,
    MUTED,
    STRONG,
    Block,
    Notice,
    Paragraph,
    Rich,
    Row,
    Table,
    Text,
    first_of,
    moment,
    sentence,
)
from keelmark.export.report.verdict import witness_of
from keelmark.verify.wording import count_of

Step = tuple[str, str, Rich, str]  # Its name, its time, what happened, and on whose word.

_MACHINE = "The machine's word"


def custody(checked: Checked, full: bool) -> Iterator[Block]:
    if not checked.result.intact:
        yield Notice(BAD, "The chain of custody is broken: at some point after capture, the evidence changed.")
        return
    steps = [*_capture(checked, full), *_sealing(checked, full)]
    rows: list[Row] = [
        [Text(name, STRONG), moment(time) if time else "", what, Text(basis, MUTED)]
        for name, time, what, basis in steps
    ]
    yield Table(["Step", "When", "What happened", "Rests on"], [12, 22, 46, 20], rows)
    since = "Without the signer's key, none of them could change it unnoticed."
    since = since if checked.result else "Unless the key is trusted, any of them could have replaced it."
    yield Paragraph(f"The evidence does not say who has held it since. {since}")


def _capture(checked: Checked, full: bool) -> Iterator[Step]:
    """From the records' headers, which even an excerpt keeps."""
    links, source = checked.links, checked.source
    hooks, rows, imports = ([link for link in links if link.kind == kind] for kind in ("hook", "line", "import"))
    if hooks and source_named(source).capabilities.live_capture:
        yield _step("Captured", hooks, f"Hooks in {source} reported {count_of(len(hooks), 'event')} as it ran.")
    elif links and not (imports or rows):
        yield _step("Captured", links, f"The source {source} wrote the records.")
    if imports:
        yield _step("Imported", imports, "It was read from files after the fact. Nothing shows what they held before.")
        notes = (event.data for event in checked.events if "bookkeeping" in event.data and "sha256" in event.data)
        files = {text_field(note, "sha256"): text_field(note, "path").rpartition("/")[2] for note in notes}
        shown, notes_of_more = first_of(list(files.items()), full)
        for digest, name in shown:
            yield "", "", [f"{one_line(name, 200)}, SHA-256 ", Text(digest[:64], CODE)], _MACHINE
        yield from (("", "", note.content, "") for note in notes_of_more)
    if rows and (hooks or not imports):
        yield _step("Copied", rows, f"The record took in {count_of(len(rows), 'line')} of the agent's transcript.")


def _erasures(checked: Checked, full: bool) -> Iterator[Step]:
    shown, notes = first_of([each for each in checked.analysis.unread if each.reason in ERASURE_REASONS], full)
    for each in shown:
        basis = "The archive's word" if each.place == "archive" else _MACHINE
        unnamed = " The evidence does not say by whom." if each.reason == "erased" and not each.by else ""
        yield each.reason.title(), each.time, sentence(each.text) + unnamed, basis
    yield from (("", "", note.content, "") for note in notes)


def _step(name: str, links: list[Link], what: str) -> Step:
    first, last = links[0].time, links[-1].time
    return name, first, what + (f" The last was at {moment(last)}." if last[:19] != first[:19] else ""), _MACHINE


def _sealing(checked: Checked, full: bool) -> Iterator[Step]:
    result = checked.result
    if checked.links:
        what = f"Each of {count_of(len(checked.links), 'record')} holds the hash of the one before."
        yield "Chained", "", [f"{what} The last hash is ", Text(checked.links[-1].hash, CODE)], "Recomputed"
    if result.signed_records:
        whose = "a trusted key" if result else "a key"
        what = f"Records 0 to {result.signed_records - 1} went into a log signed by {whose}."
        yield "Signed", "", what, "Signature checked"
    if result.anchored_records:
        what = f"{witness_of(result)} signed over records 0 to {result.anchored_records - 1}."
        yield "Witnessed", result.proven_time or "", what, "Signature checked"
    yield from _erasures(checked, full)
    if result.sealed_time:
        sealer = "The signer's archive" if result.sealed_by else "The signer"
        what = f"{sealer} wrote the bundle, with a signed list of its files."
        if result.withheld:
            what += f" It declares {count_of(len(result.withheld), 'withheld record')}."
        yield "Sealed", result.sealed_time, what, "Signature checked, but not the time"
    else:
        yield "Not sealed", "", "This report was made from the store, where the session can still grow.", ""
