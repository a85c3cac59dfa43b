"""The sections that give the verifier's result in full, and the chain of custody with what each step rests on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from keelmark.events.bookkeeping import ERASURE_REASONS
from keelmark.events.event import text_field
from keelmark.export.report.blocks import (
    BAD,
    CODE,
    MUTED,
    PLAIN,
    STRONG,
    WARN,
    Block,
    Command,
    Heading,
    Notice,
    Paragraph,
    Rich,
    Row,
    Table,
    Text,
    first_of,
    moment,
    sentence,
    with_code,
)
from keelmark.export.report.verdict import GRADE_MEANINGS, passing_tone, witness_of
from keelmark.export.subject import Subject
from keelmark.formats.registry import source_named
from keelmark.proof.spelling import Seqs
from keelmark.session import Link
from keelmark.session.phrases import one_line, unread_text
from keelmark.verify.result import GRADES, Caveat, Result
from keelmark.verify.wording import count_of

_CHECK_SUBJECTS = {
    "manifest": "The signed list of the bundle's files",
    "members": "The files in the bundle",
    "heads": "The signed summaries of the session",
    "log": "The store's log of signed summaries",
    "records": "Each record, and their order",
    "archive": "The zip file itself",
    "anchors": "Other parties' signatures",
    "signer": "Whose key signed it",
    "grade": "The lowest grade accepted",
}
_ANCHOR_KINDS = {"timestamp": "Timestamp authority", "witness": "Witness", "rekor": "Public log"}
_WITHHELD_BECAUSE = {
    "erased": "Erased",
    "expired": "Past its retention period",
    "secret": "Held a secret",
    "masked": "Masked by the sealer",
    "excerpt": "Left out of this excerpt",
}


def checks(subject: Subject) -> Iterator[Block]:
    result = subject.result
    outcomes = {True: Text("Passed", passing_tone(result)), False: Text("Failed", BAD if subject.exit_code else WARN)}
    rows: list[Row] = []
    for check in result.checks:
        name, reason = Text(check.name.capitalize(), STRONG), sentence(subject.reading.mask(check.reason))
        rows.append([name, Text(_CHECK_SUBJECTS.get(check.name, ""), MUTED), outcomes[check.ok], reason])
    yield Table(["Check", "Of what", "Result", "Reason"], [12, 32, 11, 45], rows)
    stopped = "" if result.intact else "Checking stops at the first failure, so there may be more. "
    yield Paragraph(Text(f"{stopped}Here and below, “you” is whoever made this report.", MUTED))
    yield Heading("What the grades mean")
    yield Paragraph("Each grade from D2 on also needs the one before it.")
    rows = []
    for code, title in GRADES.items():
        mark = Text("This one", PLAIN) if code == result.grade else ""
        rows.append([Text(f"{code} {title}", STRONG), mark, GRADE_MEANINGS[code]])
    yield Table([], [16, 12, 72], rows)
    if result.caps:
        yield Heading("Why the grade is not higher")
        rows = [[Text(f"Not {cap.grade}", STRONG), cap.reason, with_code(cap.lift)] for cap in result.caps]
        yield Table(["Grade", "Reason", "What would lift it"], [14, 43, 43], rows)


def missing(subject: Subject, full: bool) -> Iterator[Block]:
    result = subject.result
    if not result.intact:
        yield Notice(BAD, "Gaps and blind spots cannot be worked out from evidence that fails its checks.")
        return
    yield Heading("Gaps")
    if result.gaps:
        yield Paragraph("A gap is something that should have been recorded and was not, or that two records dispute.")
        yield from _findings(subject, result.gaps, full)
    else:
        yield Paragraph("None was found." + ("" if result.complete else " That does not show that there are none."))
    if result.pending:
        yield Heading("Still in progress")
        yield from _findings(subject, result.pending, full)
    yield Heading("Blind spots")
    yield Paragraph("What this way of recording is known not to see." if result.blind_spots else "None is known.")
    yield from _findings(subject, result.blind_spots, full)
    if subject.sub_sessions:
        yield Heading("Sub-agents recorded apart")
        yield Paragraph("These sessions are not part of this evidence. Ask for a bundle of each.")
        shown, note = first_of(subject.sub_sessions, full)
        yield Command([one_line(each, 200) for each in shown])
        yield from note
    yield Heading("Withheld records")
    if rows := list(_withheld(result, full)):
        yield Paragraph("Their content is left out. Their place in the chain is still checked.")
        if subject.unread:
            yield Paragraph(f"Not read: {unread_text(subject.unread)}.")
        yield Table(["Why", "Count", "Records", "What can be read"], [24, 8, 28, 40], rows)
    else:
        yield Paragraph("None.")


def _findings(subject: Subject, findings: list[Caveat], full: bool) -> Iterator[Block]:
    shown, note = first_of(findings, full)
    if shown:
        yield Table([], [28, 72], [_finding(subject, finding) for finding in shown])
    yield from note


def _finding(subject: Subject, finding: Caveat) -> Row:
    cited = [] if finding.seq is None else [f"record {finding.seq}"]
    if finding.call_id:
        cited.append(f"call {subject.reading.mask(finding.call_id)}")
    kind = one_line(subject.reading.mask(finding.kind), 60).replace("_", " ").capitalize()
    where = Text(f" ({one_line(', '.join(cited), 120)})" if cited else "", MUTED)
    return [Text(kind, STRONG), [one_line(subject.reading.mask(finding.reason), 600), where]]


def _withheld(result: Result, full: bool) -> Iterator[Row]:
    with_original = {*result.masked, *result.statements, *result.restated, *result.unreadable}
    for seqs, meaning in (
        (result.unreadable, "Nothing."),
        (result.statements, "A masked copy that is only the owner's later statement."),
        (result.restated, "A masked copy that is only the archive's later statement."),
        (result.masked, "A masked copy that was signed together with the original."),
        ([seq for seq in result.withheld if seq not in with_original], "Nothing. They are copies of other records."),
    ):
        for reason, some in result.by_reason(seqs):
            listed = str(Seqs.of(some)).replace(",", ", ")
            yield [_WITHHELD_BECAUSE[reason], f"{len(some):,}", listed if full else one_line(listed, 400), meaning]


def signers(subject: Subject, full: bool) -> Iterator[Block]:
    result = subject.result
    if result.signer:
        trusted = result.signer_trusted
        standing = "Trusted by the maker of this report" if trusted else "Not trusted by the maker of this report"
        standing = standing if result.intact else "It did not sign the evidence as it now stands"
        tone = passing_tone(result) if trusted else BAD if subject.exit_code else WARN
        yield Paragraph(["The evidence names this key as its signer. ", Text(standing, tone)])
        yield Command([result.signer])
        yield Paragraph("A key does not name a person. To tie it to one, ask them for theirs by another channel.")
        if result.sealed_by and result.intact:
            yield Paragraph("With that key's leave, an archive sealed the bundle and chose what to withhold. Its key:")
            yield Command([result.sealed_by])
            yield Paragraph(Text("As a witness, the archive has the same name but another form of this key.", MUTED))
    else:
        yield Paragraph("No signer is established.")
    yield Heading("Witnesses and timestamps")
    if not result.anchors:
        yield Paragraph("The evidence carries no independent party's signature." if result.intact else "None counts.")
        return
    shown, note = first_of(sorted(result.anchors, key=lambda each: (not each.counts, -each.records)), full)
    rows: list[Row] = []
    for anchor in shown:
        badge = Text("Counts", passing_tone(result)) if anchor.counts else Text("Not counted", WARN)
        detail = moment(anchor.time) if anchor.time else sentence(anchor.reason or "it gives no time")
        name = one_line(anchor.name, 200) + ("" if anchor.counts else " (its own claim)")
        rows.append([_ANCHOR_KINDS[anchor.kind], name, f"0 to {anchor.records - 1}", [badge, " ", detail]])
    yield Table(["Kind", "Who", "Records", "Existed by"], [20, 32, 12, 36], rows)
    yield from note
    if any(each.counts and each.kind == "timestamp" for each in result.anchors):
        yield Paragraph(Text("Whether an authority's certificate was revoked is not checked.", MUTED))


Step = tuple[str, str, Rich, str]  # Its name, its time, what happened, and on whose word.

_MACHINE = "The machine's word"


def custody(subject: Subject, full: bool) -> Iterator[Block]:
    if not subject.result.intact:
        yield Notice(BAD, "The chain of custody is broken: at some point after capture, the evidence changed.")
        return
    steps = [*_capture(subject, full), *_sealing(subject, full)]
    rows: list[Row] = [
        [Text(name, STRONG), moment(time) if time else "", what, Text(basis, MUTED)]
        for name, time, what, basis in steps
    ]
    yield Table(["Step", "When", "What happened", "Rests on"], [12, 22, 46, 20], rows)
    since = "Without the signer's key, none of them could change it unnoticed."
    since = since if subject.result else "Unless the key is trusted, any of them could have replaced it."
    yield Paragraph(f"The evidence does not say who has held it since. {since}")


def _capture(subject: Subject, full: bool) -> Iterator[Step]:
    """From the records' headers, which even an excerpt keeps."""
    links, source = subject.reading.links, subject.source
    hooks, rows, imports = ([link for link in links if link.kind == kind] for kind in ("hook", "line", "import"))
    if hooks and source_named(source).capabilities.live_capture:
        yield _step("Captured", hooks, f"Hooks in {source} reported {count_of(len(hooks), 'event')} as it ran.")
    elif links and not (imports or rows):
        yield _step("Captured", links, f"The source {source} wrote the records.")
    if imports:
        yield _step("Imported", imports, "It was read from files after the fact. Nothing shows what they held before.")
        notes = (
            event.data for event in subject.reading.events if "bookkeeping" in event.data and "sha256" in event.data
        )
        files = {text_field(note, "sha256"): text_field(note, "path").rpartition("/")[2] for note in notes}
        shown, notes_of_more = first_of(list(files.items()), full)
        for digest, name in shown:
            yield "", "", [f"{one_line(name, 200)}, SHA-256 ", Text(digest[:64], CODE)], _MACHINE
        yield from (("", "", note.content, "") for note in notes_of_more)
    if rows and (hooks or not imports):
        yield _step("Copied", rows, f"The record took in {count_of(len(rows), 'line')} of the agent's transcript.")


def _erasures(subject: Subject, full: bool) -> Iterator[Step]:
    shown, notes = first_of([each for each in subject.reading.unread if each.reason in ERASURE_REASONS], full)
    for each in shown:
        basis = "The archive's word" if each.place == "archive" else _MACHINE
        unnamed = " The evidence does not say by whom." if each.reason == "erased" and not each.by else ""
        yield each.reason.title(), each.time, sentence(each.text) + unnamed, basis
    yield from (("", "", note.content, "") for note in notes)


def _step(name: str, links: Sequence[Link], what: str) -> Step:
    first, last = links[0].time, links[-1].time
    return name, first, what + (f" The last was at {moment(last)}." if last[:19] != first[:19] else ""), _MACHINE


def _sealing(subject: Subject, full: bool) -> Iterator[Step]:
    result = subject.result
    if subject.reading.links:
        what = f"Each of {count_of(len(subject.reading.links), 'record')} holds the hash of the one before."
        yield "Chained", "", [f"{what} The last hash is ", Text(subject.reading.links[-1].hash, CODE)], "Recomputed"
    if result.signed_records:
        whose = "a trusted key" if result else "a key"
        what = f"Records 0 to {result.signed_records - 1} went into a log signed by {whose}."
        yield "Signed", "", what, "Signature checked"
    if result.anchored_records:
        what = f"{witness_of(result)} signed over records 0 to {result.anchored_records - 1}."
        yield "Witnessed", result.proven_time or "", what, "Signature checked"
    yield from _erasures(subject, full)
    if result.sealed_time:
        sealer = "The signer's archive" if result.sealed_by else "The signer"
        what = f"{sealer} wrote the bundle, with a signed list of its files."
        if result.withheld:
            what += f" It declares {count_of(len(result.withheld), 'withheld record')}."
        yield "Sealed", result.sealed_time, what, "Signature checked, but not the time"
    else:
        yield "Not sealed", "", "This report was made from the store, where the session can still grow.", ""
