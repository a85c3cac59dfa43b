"""Runs the fixtures of each source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from keelmark.agents.clients import AGENTS
from keelmark.capture.conformance.claims import fixture_faults, manifest_faults
from keelmark.capture.conformance.fixture import Fixture
from keelmark.events.source import Source
from keelmark.proof.errors import KeelmarkError, explain

FIXTURES = Path(__file__).with_name("fixtures")


@dataclass
class SourceReport:
    source: str
    ok: bool = False
    fixtures: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def fixtures_of(source: str) -> Path:
    """Return the folder of a source's cases. An agent keeps its own."""
    return AGENTS[source].fixtures if source in AGENTS else FIXTURES / source


def check_sources(sources: Iterable[type[Source]], fixtures: Path | None = None) -> Iterator[SourceReport]:
    """Uses scratch stores only. Other `fixtures` have a folder for each source, and in that one for each case."""
    for source in sources:
        with TemporaryDirectory(prefix="keelmark-") as scratch:
            yield _check_source(source, fixtures / source.name if fixtures else fixtures_of(source.name), Path(scratch))


def _check_source(source: type[Source], folder: Path, scratch: Path) -> SourceReport:
    report, played = SourceReport(source.name), []
    for case in sorted(folder.glob("*/")):
        report.fixtures.append(case.name)
        try:
            played.append(Fixture(case, scratch))
            report.faults += [f"{case.name}: {fault}" for fault in fixture_faults(source, played[-1])]
        except (KeelmarkError, OSError) as error:
            report.faults.append(f"{case.name}: {explain(error)}")
        except Exception as error:  # The source under test is at fault, and the others should still run.
            report.faults.append(f"{case.name}: reading it raised {error!r}")
    report.faults += manifest_faults(source, played) if report.fixtures else [f"it has no fixtures in {folder}"]
    report.ok = not report.faults
    return report
