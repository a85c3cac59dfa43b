"""Puts a report together, and says how a reader gets the same result without us."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from keelmark import __version__
from keelmark.export.report import assurance, verdict
from keelmark.export.report.activity import activity, incidents
from keelmark.export.report.blocks import (
    CODE,
    STRONG,
    Block,
    Command,
    Paragraph,
    Report,
    Row,
    Section,
    Table,
    Text,
    moment,
    with_code,
)
from keelmark.export.subject import Subject
from keelmark.session.phrases import one_line, session_name
from keelmark.store.store import now

TITLE_CHARS = 110


def compose(subject: Subject, options: Options = (), *, full: bool = False) -> Report:
    """`options` are the trust options that gave the verdict. Unless `full`, long lists are cut, and say so."""
    result = subject.result
    sections = {
        "incidents": ("Incidents", incidents(subject, full)),
        "checks": ("Checks and grade", assurance.checks(subject)),
        "gaps": ("Gaps and blind spots", assurance.missing(subject, full)),
        "signers": ("Who signed and who witnessed", assurance.signers(subject, full)),
        "custody": ("Chain of custody", assurance.custody(subject, full)),
        "check": ("Check it yourself", recheck(subject, options)),
        "terms": ("Terms", terms()),
        "activity": ("What the agent did", activity(subject, full)),
    }
    grade, ladder = verdict.grade_of(result)
    return Report(
        title=one_line(session_name(subject.reading.events), TITLE_CHARS),
        session=one_line(subject.session, 200),
        facts=Table([], [16, 84], _facts(subject)),
        verdict=verdict.verdict_of(subject),
        answers=verdict.answers_of(subject),
        grade=grade,
        grades=ladder,
        findings=list(verdict.findings_of(subject)),
        limits=list(verdict.limits_of(subject)),
        sections=[Section(name, title, list(blocks)) for name, (title, blocks) in sections.items()],
        footer=f"Checked by keelmark {__version__} at {moment(now())}",
    )


def _facts(subject: Subject) -> list[Row]:
    """What the evidence says of itself is marked as a claim where it has failed."""
    claimed = "" if subject.result.intact else " (claimed)"
    times = [event.time for event in subject.reading.events if event.kind not in ("other", "gap")]
    facts: list[Row] = []
    if subject.session:
        source = f" recorded from {subject.source}" if subject.reading.links else ""
        facts.append(["Session", [Text(one_line(subject.session, 200), CODE), source + claimed]])
    if times:
        span = " to ".join(dict.fromkeys((moment(min(times)), moment(max(times)))))
        facts.append(["Stated time", span + claimed])
    if bundle := subject.bundle:
        of = f" (of {one_line(bundle.member, 200)}, as it is unzipped)" if bundle.member else ""
        facts += [["Bundle", bundle.name], ["SHA-256", [Text(bundle.sha256, CODE), of]]]
    else:
        facts.append(["Bundle", "None. The session was checked in its store."])
    return facts


Options = Sequence[tuple[str, str]]

_TERMS = {
    "Record": "One numbered entry: a message, a tool call, its result, or a note by the recorder.",
    "Tool call": "Something that the agent asked to have done, such as running a command or sending an email.",
    "Hash": "A fingerprint of data, which any change alters. Each record holds the hash of the one before.",
    "Bundle": "One zip file with a session's records, the signatures over them, and a program that checks them.",
    "Signer": "The holder of the key on the machine that kept the records.",
    "Anchor": "A signature by someone else, such as a witness or timestamp authority. It shows that records existed.",
    "Transcript": "The log that the agent's own software keeps, apart from what was captured as it ran.",
}
_ROOTS = {"timestamp": ("--tsa-ca", "AUTHORITY_ROOT.pem"), "rekor": ("--sigstore-root", "SIGSTORE_ROOT.json")}


def terms() -> Iterator[Block]:
    yield Table([], [16, 84], [[Text(term, STRONG), meaning] for term, meaning in _TERMS.items()])


def recheck(subject: Subject, given: Options) -> Iterator[Block]:
    """`given` are the options that the verdict was reached with."""
    result, bundle = subject.result, subject.bundle
    yield Paragraph("This report is not itself signed, and anyone could edit it. Only the evidence can be checked.")
    name = bundle.name if bundle else subject.session
    target = shlex.quote(f"./{name}" if bundle and name.startswith("-") else name)
    if bundle and bundle.sha256:
        yield Paragraph("First make sure that you hold the same bundle:")
        member = shlex.quote(f"/{bundle.member}") if bundle.member else ""
        yield Command([f"sha256sum {target}{member}", f"# {bundle.sha256}"])

    options = given if any(option != "--min-grade" for option, _ in given) else [*_own_trust(subject), *given]
    lines = [f"keelmark verify {target}", *(f"  {option} {shlex.quote(value)}" for option, value in options)]
    yield Paragraph(["This gives the verdict ", Text(result.verdict, STRONG), f" and exit status {result.exit_code}:"])
    yield Command([f"{line} \\" for line in lines[:-1]] + lines[-1:])
    if result.verdict == "unvouched" and result.signer:
        yield Paragraph(with_code("Once the signer has given you their key, add it with `--key`."))
    elif result:
        yield Paragraph("Do not rely on this report for a key or a root certificate. Get each from its owner.")
    if not bundle:
        yield Paragraph(with_code("That works only where the store is. `keelmark seal` makes a bundle for others."))
    elif result.intact:
        how = "Without keelmark, unpack `verify.py` from the bundle and put `python3 -I -S verify.py` in the place of"
        yield Paragraph(with_code(f"{how} `keelmark verify`. The bundle's `README.txt` says how to check that file."))


def _own_trust(subject: Subject) -> Iterator[tuple[str, str]]:
    """What our trust file supplied, as options: the reader has another. An untrusted key is left out."""
    result = subject.result
    policy, counted = subject.trust.policy, {(anchor.kind, anchor.name) for anchor in result.anchors if anchor.counts}
    if result.verdict == "rejected" and policy.quorum not in (None, "none"):
        yield "--trust", "THE_MAKERS_TRUST.policy"  # No other option can demand witnesses.
    else:
        if result.signer_trusted:
            yield "--key", str(result.signer)
        yield from (("--key", str(key)) for key in policy.witnesses.values() if ("witness", key.name) in counted)
    yield from (option for kind, option in _ROOTS.items() if any(kind == each for each, _ in counted))
