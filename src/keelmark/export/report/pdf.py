"""Lays a report out as an archival PDF. It needs the `pdf` extra.

The layout is fixed, and the report reaches it as JSON, so recorded text is never read as Typst markup.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, Final, NamedTuple

from keelmark.export.report.blocks import Report
from keelmark.proof.errors import KeelmarkError
from keelmark.verify.wording import printable

_LAYOUT = Path(__file__).with_name("report.typ")
_STANDARD: Final = "a-2b"  # It refuses a character that no font has, where a plain PDF shows an empty box.
_NO_GLYPH = re.compile(r'the text `"(.+?)"` could not be displayed')
_RUST_ESCAPE = re.compile(r"\\u\{([0-9a-f]+)\}")
_MAX_ATTEMPTS = 4


class Pdf(NamedTuple):
    content: bytes
    spelled_out: int  # How many different characters no font on this machine has.


def require_typst() -> None:
    try:
        import typst  # noqa: F401
    except ImportError:
        raise KeelmarkError("a PDF needs an extra: pip install 'keelmark[pdf]'; or write an .html report") from None


def render_pdf(report: Report) -> Pdf:
    import typst

    compiler = typst.Compiler(_LAYOUT)
    escapes: dict[int, str] = {}
    for _ in range(_MAX_ATTEMPTS):
        data = _as_data(report, escapes)
        inputs = {"report": json.dumps(data | {"spelled_out": bool(escapes)})}
        try:
            content = compiler.compile(format="pdf", sys_inputs=inputs, pdf_standards=_STANDARD)
        except typst.TypstError as error:
            failure, named = error.message, "".join(_NO_GLYPH.findall(error.diagnostic))
            named = _RUST_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), named)
            missing = {ord(char): char.encode("unicode_escape").decode() for char in named if not char.isascii()}
            if not missing:
                break
            escapes |= missing
        else:
            assert isinstance(content, bytes)
            return Pdf(content, len(escapes))
    raise KeelmarkError(f"the PDF could not be laid out ({failure}); write an .html report")


def _as_data(part: Any, escapes: dict[int, str]) -> Any:
    """Plain lists and objects. Whatever could hide or reorder text is spelled out, and so is each of `escapes`."""
    if isinstance(part, str):
        return printable(part).translate(escapes)
    if hasattr(part, "_fields"):
        return {"type": type(part).__name__} | {name: _as_data(each, escapes) for name, each in zip(part._fields, part)}
    return [_as_data(each, escapes) for each in part] if isinstance(part, (list, tuple)) else part
