"""What a report is made of. Every string in it is text, never markup."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")

MAX_ROWS = 100

# Tones. Only a verified result is ever given GOOD.
GOOD, WARN, BAD, PLAIN = "good", "warn", "bad", "plain"
# Styles of text. A tone is a style too, and makes a badge.
CODE, MARK, STRONG, MUTED = "code", "mark", "strong", "muted"
PROMPT, OUTPUT = "prompt", "output"  # These two stand on lines of their own.


class Text(NamedTuple):
    text: str
    style: str = ""


Rich = str | Text | list[str | Text]
Row = list[Rich]


class Paragraph(NamedTuple):
    content: Rich


class Notice(NamedTuple):
    tone: str
    content: Rich


class Heading(NamedTuple):
    text: str


class Table(NamedTuple):
    """`widths` are shares of the page. With no `headings`, the first column names each row."""

    headings: list[str]
    widths: list[int]
    rows: list[Row]


class Figures(NamedTuple):
    figures: list[tuple[str, str]]  # The number, and what it counts.


class Command(NamedTuple):
    lines: list[str]


class Card(NamedTuple):
    tone: str
    label: str
    title: str
    blocks: list[Block]


Block = Paragraph | Notice | Heading | Table | Figures | Command | Card


class Section(NamedTuple):
    name: str
    title: str
    blocks: list[Block]


class Answer(NamedTuple):
    question: str
    tone: str
    answer: str
    reason: str


class Grade(NamedTuple):
    code: str
    name: str
    reached: bool


class Report(NamedTuple):
    title: str
    session: str
    facts: Table
    verdict: Answer
    answers: list[Answer]
    grade: Answer
    grades: list[Grade]
    findings: list[Rich]
    limits: list[Rich]
    sections: list[Section]
    footer: str


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith(".") else ".")


def with_code(text: str) -> Rich:
    """For our own words only: what stands between backticks is set as code."""
    return [Text(part, CODE) if number % 2 else part for number, part in enumerate(text.split("`"))]


def moment(time: str) -> str:
    return f"{time[:10]} {time[11:19]} UTC"


def first_of(items: Sequence[Item], full: bool, most: int = MAX_ROWS) -> tuple[Sequence[Item], list[Paragraph]]:
    """The items to show, and a note of how many were left out."""
    if full or len(items) <= most:
        return items, []
    note = f"{len(items) - most:,} more are listed in a report made with --full."
    return items[:most], [Paragraph(Text(note, MUTED))]
