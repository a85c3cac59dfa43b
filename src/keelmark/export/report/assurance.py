"""The sections that give the verifier's result in full, and say how to get it again."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from keelmark.export.checked import Checked
from keelmark.export.report.blocks import (
    BAD,
    CODE,
    MUTED,
    STRONG,
    WARN,
    Block,
    Command,
    Heading,
    Notice,
    Paragraph,
    Rich,
    Table,
    Text,
    first_of,
    moment,
    sentence,
)
from keelmark.export.report.verdict import GRADE_MEANINGS, passing_tone
from keelmark.index.phrases import one_line
from keelmark.proof.seqs import Seqs
from keelmark.verify.findings import Finding
from keelmark.verify.result import GRADES, Result

MAX_ROWS = 100

_ANCHOR_KINDS = {"timestamp": "Timestamp authority", "witness": "Witness", "rekor": "Public log"}
_WITHHELD_BECAUSE = {
    "erased": "Erased by the owner",
    "expired": "Past its retention period",
    "secret": "Held a secret",
    "masked": "Masked by the owner",
    "excerpt": "Left out of this excerpt",
}


def checks(checked: Checked) -> Iterator[Block]:
    result = checked.result
    outcomes = {True: Text("Passed", passing_tone(result)), False: Text("Failed", BAD if checked.exit_code else WARN)}
    rows: list[list[Rich]] = [
        [Text(check.name.capitalize(), STRONG), outcomes[check.ok], sentence(checked.mask(check.reason))]
        for check in result.checks
    ]
    yield Table(["Check", "Result", "Reason"], [14, 14, 72], rows)
    if not result.intact:
        yield Paragraph(Text("Checking stops at the first failure, so there may be more.", MUTED))
    yield Heading("What the grades mean")
    rows = [
        [
            Text(f"{code} {name}", STRONG),
            Text("This one", WARN if not result else "plain") if code == result.grade else "",
            GRADE_MEANINGS[code],
        ]
        for code, name in GRADES.items()
    ]
    yield Table([], [16, 12, 72], rows)
    if result.caps:
        yield Heading("Why the grade is not higher")
        rows = [[Text(f"Not {cap.grade}", STRONG), cap.reason, _with_code(cap.lift)] for cap in result.caps]
        yield Table(["Grade", "Reason", "What would lift it"], [14, 43, 43], rows)


def _with_code(text: str) -> Rich:
    return [Text(part, CODE) if number % 2 else part for number, part in enumerate(text.split("`"))]


def missing(checked: Checked, limit: int | None) -> Iterator[Block]:
    result = checked.result
    if not result.intact:
        yield Notice(BAD, "Gaps and blind spots cannot be worked out from evidence that fails its checks.")
        return
    yield Heading("Gaps")
    if result.gaps:
        yield Paragraph("A gap is something that should have been recorded and was not, or that two records dispute.")
        yield from _findings(checked, result.gaps, limit)
    else:
        yield Paragraph("None was found." + ("" if result.complete else " That does not show that there are none."))
    if result.pending:
        yield Heading("Still in progress")
        yield from _findings(checked, result.pending, limit)
    yield Heading("Blind spots")
    yield Paragraph("What this way of recording is known not to see." if result.blind_spots else "None is known.")
    yield from _findings(checked, result.blind_spots, limit)
    yield Heading("Withheld records")
    if rows := list(_withheld(result, limit)):
        yield Paragraph("Their content is left out. Their place in the chain is still checked.")
        yield Table(["Why", "Count", "Records", "What can be read"], [24, 8, 28, 40], rows)
    else:
        yield Paragraph("None.")


def _findings(checked: Checked, findings: list[Finding], limit: int | None) -> Iterator[Block]:
    shown, note = first_of(findings, limit)
    rows: list[list[Rich]] = []
    for finding in shown:
        kind, reason, call_id = checked.mask([finding.kind, finding.reason, finding.call_id])
        cited = [f"record {finding.seq}"] * (finding.seq is not None) + [f"call {call_id}"] * bool(call_id)
        where = Text(f" ({one_line(', '.join(cited), 120)})" if cited else "", MUTED)
        rows.append(
            [Text(one_line(str(kind), 60).replace("_", " ").capitalize(), STRONG), [one_line(str(reason), 600), where]]
        )
    if rows:
        yield Table([], [28, 72], rows)
    yield from note


def _withheld(result: Result, limit: int | None) -> Iterator[list[Rich]]:
    with_original = {*result.masked, *result.statements, *result.unreadable}
    for seqs, meaning in (
        (result.unreadable, "Nothing."),
        (result.statements, "A masked copy that is only the owner's later statement."),
        (result.masked, "A masked copy that was signed together with the original."),
        ([seq for seq in result.withheld if seq not in with_original], "Nothing. They are copies of other records."),
    ):
        for reason in sorted({result.withheld[seq] for seq in seqs}):
            some = [seq for seq in seqs if result.withheld[seq] == reason]
            listed = str(Seqs.of(some)).replace(",", ", ")
            yield [_WITHHELD_BECAUSE[reason], f"{len(some):,}", one_line(listed, 400) if limit else listed, meaning]


def signers(checked: Checked, limit: int | None) -> Iterator[Block]:
    result = checked.result
    if result.signer:
        trusted = any(check.name == "signer" and check.ok for check in result.checks)
        standing = "Trusted by the maker of this report" if trusted else "Not trusted by the maker of this report"
        standing = standing if result.intact else "Its signature does not cover the evidence as it now stands"
        rows: list[list[Rich]] = [
            ["Signer's key", Text(result.signer, CODE)],
            ["Standing", Text(standing, passing_tone(result) if trusted else BAD if checked.exit_code else WARN)],
        ]
        yield Table([], [16, 84], rows)
        yield Paragraph("A key names a store of records, not a person. Ask its holder for it by another channel.")
    else:
        yield Paragraph("No signer is established.")
    yield Heading("Witnesses and timestamps")
    if not result.anchors:
        yield Paragraph("No independent party has signed over these records." if result.intact else "None counts.")
        return
    shown, note = first_of(sorted(result.anchors, key=lambda each: (not each.counts, -each.records)), limit)
    rows = []
    for anchor in shown:
        badge = Text("Counts", passing_tone(result)) if anchor.counts else Text("Not counted", WARN)
        detail = moment(anchor.time) if anchor.time else sentence(anchor.reason or "it gives no time")
        name = one_line(anchor.name, 200) + ("" if anchor.counts else " (its own claim)")
        rows.append([_ANCHOR_KINDS[anchor.kind], name, f"0 to {anchor.records - 1}", [badge, " ", detail]])
    yield Table(["Kind", "Who", "Records", "Existed by"], [20, 32, 12, 36], rows)
    yield from note
    if any(each.counts and each.kind == "timestamp" for each in result.anchors):
        yield Paragraph(Text("Whether an authority's certificate was revoked is not checked.", MUTED))


def rederiving(checked: Checked, file: str, digest: str | None, options: Sequence[tuple[str, str]]) -> Iterator[Block]:
    """`options` are the trust options that were given, which the reader must give too."""
    result = checked.result
    yield Paragraph("This report is not itself signed, and anyone could edit it. Only the evidence can be checked.")
    if digest:
        yield Paragraph("First make sure that you hold the same bundle:")
        yield Command([f"sha256sum {shlex.quote(file)}", f"# {digest}"])
    if result and not any(name in ("--key", "--trust") for name, _ in options):
        options = [("--key", str(result.signer)), *options]  # The reader's trust file is not ours.
    words = [f"keelmark verify {shlex.quote(file)}", *(f"  {name} {shlex.quote(value)}" for name, value in options)]
    yield Paragraph(["This gives the verdict ", Text(result.verdict, STRONG), f" and exit status {result.exit_code}:"])
    yield Command([f"{word} \\" for word in words[:-1]] + words[-1:])
    if result.verdict == "unvouched" and result.signer:
        yield Paragraph(["Once the signer has given you their key, add it with ", Text("--key", CODE), "."])
    elif result:
        yield Paragraph("Do not take the key from this report alone: compare it with one that the signer gave you.")
    if any(anchor.counts for anchor in result.anchors):
        yield Paragraph(_with_code("Witnesses count only if you trust them too: see `--trust` and `--tsa-ca`."))
    if digest and result.intact:
        how = "Without keelmark, unpack `verify.py` from the bundle and put `python3 -I -S verify.py` in the place of"
        yield Paragraph(_with_code(f"{how} `keelmark verify`. The bundle's `README.txt` says how to check that file."))
    elif not digest:
        yield Paragraph(_with_code("That works only where the store is. `keelmark seal` makes a bundle for others."))
