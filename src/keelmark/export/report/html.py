"""Lays a report out as one HTML file that has no script and asks for nothing."""

from __future__ import annotations

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from keelmark.export.report.blocks import Report, as_data

_FOLDER = Path(__file__).parent


def render_html(report: Report) -> bytes:
    style = (_FOLDER / "report.css").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string((_FOLDER / "report.html.jinja").read_text("utf-8"))
    style_hash = b64encode(sha256(style.encode()).digest()).decode()
    return template.render(report=as_data(report), style=style, style_hash=style_hash).encode()
