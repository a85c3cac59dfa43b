"""Puts a report together."""

from __future__ import annotations

from keelmark import __version__
from keelmark.catalogue.phrases import one_line, session_name
from keelmark.export.checked import Checked
from keelmark.export.report import assurance, verdict
from keelmark.export.report.activity import activity
from keelmark.export.report.blocks import CODE, Report, Row, Section, Table, Text, moment
from keelmark.export.report.custody import custody
from keelmark.export.report.incidents import incidents
from keelmark.export.report.recheck import Options, recheck, terms
from keelmark.store.store import now

TITLE_CHARS = 110


def compose(checked: Checked, options: Options = (), *, full: bool = False) -> Report:
    """`options` are the trust options that gave the verdict. Unless `full`, long lists are cut, and say so."""
    result = checked.result
    sections = {
        "incidents": ("Incidents", incidents(checked, full)),
        "checks": ("Checks and grade", assurance.checks(checked)),
        "gaps": ("Gaps and blind spots", assurance.missing(checked, full)),
        "signers": ("Who signed and who witnessed", assurance.signers(checked, full)),
        "custody": ("Chain of custody", custody(checked, full)),
        "check": ("Check it yourself", recheck(checked, options)),
        "terms": ("Terms", terms()),
        "activity": ("What the agent did", activity(checked, full)),
    }
    grade, ladder = verdict.grade_of(result)
    return Report(
        title=one_line(session_name(checked.events), TITLE_CHARS),
        session=one_line(checked.session, 200),
        facts=Table([], [16, 84], _facts(checked)),
        verdict=verdict.verdict_of(checked),
        answers=verdict.answers_of(checked),
        grade=grade,
        grades=ladder,
        findings=list(verdict.findings_of(checked)),
        limits=list(verdict.limits_of(checked)),
        sections=[Section(name, title, list(blocks)) for name, (title, blocks) in sections.items()],
        footer=f"Checked by keelmark {__version__} at {moment(now())}",
    )


def _facts(checked: Checked) -> list[Row]:
    """What the evidence says of itself is marked as a claim where it has failed."""
    claimed = "" if checked.result.intact else " (claimed)"
    times = [event.time for event in checked.events if event.kind not in ("other", "gap")]
    facts: list[Row] = []
    if checked.session:
        source = f" recorded from {checked.source}" if checked.links else ""
        facts.append(["Session", [Text(one_line(checked.session, 200), CODE), source + claimed]])
    if times:
        span = " to ".join(dict.fromkeys((moment(min(times)), moment(max(times)))))
        facts.append(["Stated time", span + claimed])
    if bundle := checked.bundle:
        of = f" (of {one_line(bundle.member, 200)}, as it is unzipped)" if bundle.member else ""
        facts += [["Bundle", bundle.name], ["SHA-256", [Text(bundle.sha256, CODE), of]]]
    else:
        facts.append(["Bundle", "None. The session was checked in its store."])
    return facts
