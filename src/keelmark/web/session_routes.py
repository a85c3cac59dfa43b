"""The answers about one session."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from keelmark.events.event import Json
from keelmark.forensics.analysis import Analysis
from keelmark.forensics.documents import Document, excerpt
from keelmark.forensics.results import Place, describe
from keelmark.proof.spelling import Seqs
from keelmark.web.backend import Recording, Refusal
from keelmark.web.conversation import Row
from keelmark.web.responses import number_of, text_of
from keelmark.web.rows import MAX_FIELD_CHARS, holds, in_full
from keelmark.web.snapshot import MAX_LISTED, MAX_MARKED_CHARS, Sheet, Snapshot
from keelmark.web.watching import Watch

MAX_ROWS = 200
_PATIENCE = 0.6  # Seconds that a poll waits for work in progress.
_CHUNK_BYTES = 1 << 20
_KINDS = ("prompt", "failed", "notable")

_Documents = dict[tuple[str, int | None], list[Document]]


class SessionRoutes:
    """Each public method answers `api/session/<its name>`."""

    def __init__(self, recording: Recording, watch: Watch, request: Request) -> None:
        self._recording = recording
        self._watch = watch
        self._request = request
        self._everything = bool(text_of(request, "all"))

    def state(self) -> Json:
        """All but the rows. If the page has `seen` this version, only whether a newer one is on its way."""
        seen = text_of(self._request, "seen")
        snapshot, busy, checking = self._watch.wait(lambda now: now.version != seen and now.is_worth_serving, _PATIENCE)
        status = {"version": snapshot.version, "busy": busy, "checking": checking}
        if snapshot.version in ("", seen):
            return status
        about = {"key": self._recording.key, "can_excerpt": self._recording.can_excerpt}
        return snapshot.to_json(self._everything) | status | about

    def rows(self) -> Json:
        start, count = number_of(self._request, "start"), number_of(self._request, "count", 50, MAX_ROWS)
        snapshot = self._watch.first_rows()
        if start + count > len(snapshot.sheet(self._everything).conversation.rows) and text_of(self._request, "whole"):
            snapshot = self._watch.whole()
        rows = snapshot.sheet(self._everything).rows(start, count)
        self._watch.note_first_screen()
        return {"rows": rows}

    def locate(self) -> Json:
        """Where a link leads. `all` says that the row is among those which are not shown by default."""
        snapshot = self._snapshot_with_row()
        for everything in (self._everything, True):
            if (index := self._find(snapshot, everything)) is not None:
                return {"index": index, "all": everything, "version": snapshot.version}
        raise Refusal(404, f"no event of this session shows record {text_of(self._request, 'ref')}")

    def event(self) -> Json:
        return in_full(self._row(), whole=bool(text_of(self._request, "whole")))

    def why(self) -> Json:
        """Where each value in a call came from."""
        row = self._row()
        call_id = row.event.data.get("call_id")
        with self._analysis(row.event.seq) as analysis:
            flows = (flow for flow in analysis.each_flow(row.event.seq) if flow.use.call_id == call_id)
            documents = _documents_by_record(analysis)
            return {
                "flows": [
                    {
                        "argument": str(flow.use.path[1]) if len(flow.use.path) > 1 else "",
                        "value": flow.use.text[:MAX_MARKED_CHARS] or flow.value[:MAX_MARKED_CHARS],
                        "transform": flow.transform,
                        "origins": [_cited(place, documents) for place in (flow.pieces or [flow.origin])[:10]],
                        "via": [_cited(place, documents) for place in flow.via[:10]],
                    }
                    for flow in islice(flows, MAX_LISTED)
                ]
            }

    def find(self) -> Json:
        """The next row that holds a text or is of a kind, going on from the other end when there is none."""
        words, kind = text_of(self._request, "text").lower(), text_of(self._request, "kind", _KINDS)
        snapshot = self._watch.analysed(self._recording) if kind == "notable" else self._watch.whole()
        sheet = snapshot.sheet(self._everything)
        rows, step = sheet.conversation.rows, -1 if text_of(self._request, "back") else 1
        start = number_of(self._request, "start")
        for index in ((start + step * offset) % len(rows) for offset in range(len(rows))):
            if _is_of_kind(sheet, index, kind) and (not words or holds(rows[index], words)):
                return {"index": index}
        return {"index": None}

    def record(self) -> Json:
        seq, layout = number_of(self._request, "seq"), self._watch.whole().layout
        if not layout or not any(seq in event.records for event in layout.reading.events):
            raise Refusal(404, f"no event of this session shows record {seq}")
        stored, shown = layout.reading.record_at(seq)
        line = layout.reading.mask(shown.line[:-1].decode(errors="replace"))  # The file may have changed since.
        header = {name: getattr(stored, name) for name in ("seq", "time", "source", "kind", "prev", "withheld")}
        return header | {
            "digest": stored.digest,
            "hash": stored.leaf.hex(),
            "masked": line.encode() != stored.line[:-1],
            "line": line[:MAX_FIELD_CHARS],
            "rest": max(len(line) - MAX_FIELD_CHARS, 0),
        }

    def graph(self) -> Json:
        with self._analysis() as analysis:
            return analysis.graph.to_json()

    def _snapshot_with_row(self) -> Snapshot:
        snapshot = self._watch.first_rows()
        return self._watch.whole() if self._find(snapshot, self._everything) is None else snapshot

    @contextmanager
    def _analysis(self, seq: int = 0) -> Iterator[Analysis]:
        snapshot = self._watch.analysed(self._recording, seq)
        if not snapshot.analysed:
            raise Refusal(409, snapshot.error or "the session is being read again; try again shortly")
        with snapshot.analysed.lock:
            yield snapshot.analysed.analysis

    def _find(self, snapshot: Snapshot, everything: bool) -> int | None:
        ref = re.fullmatch(r"([0-9]{1,15})(?:\.([0-9]{1,6}))?", text_of(self._request, "ref"))
        if not ref:
            raise Refusal(400, "an event is named by its record's number, such as 12")
        conversation = snapshot.sheet(everything).conversation
        call_id, kind = text_of(self._request, "call"), text_of(self._request, "kind")
        if ref[2]:
            return conversation.at_ref(int(ref[1]), int(ref[2]))
        return conversation.find(int(ref[1]), call_id, kind)

    def _row(self) -> Row:
        snapshot = self._snapshot_with_row()
        index = self._find(snapshot, self._everything)
        if index is None:
            raise Refusal(404, "this event is no longer in the session")
        return snapshot.sheet(self._everything).conversation.rows[index]


def _is_of_kind(sheet: Sheet, index: int, kind: str) -> bool:
    row = sheet.conversation.rows[index]
    if kind == "prompt":
        return row.style == "user" and not row.depth
    return row.failed if kind == "failed" else not kind or bool(sheet.notable(index))


def _documents_by_record(analysis: Analysis) -> _Documents:
    found: _Documents = defaultdict(list)
    for document in analysis.documents:
        found[analysis.session, document.event.seq].append(document)
    return found


def _cited(place: Place, documents: _Documents) -> Json:
    """A place, with the text around it if it lies in this session."""
    around = place.text[:MAX_MARKED_CHARS]
    for document in documents[place.session, place.seq] if place.start < place.end else ():
        if document.role == place.role and place.text in document.shown:
            with suppress(KeyError):  # It is another event of the same record.
                around = excerpt(document, place)
            if place.text in around and around != place.text:
                break
    return place.to_json() | {"text": place.text[:MAX_MARKED_CHARS], "who": describe(place), "excerpt": around}


def download(recording: Recording, request: Request) -> Response:
    """Answer with the session's bundle, or an excerpt of it."""
    only = None
    if listed := request.query_params.get("only"):
        if not recording.can_excerpt:
            raise Refusal(400, "only the store that recorded a session can sign an excerpt of it")
        try:
            only = Seqs.parse(listed)
        except ValueError as error:
            raise Refusal(400, str(error)) from None
    # The file has lost its name before any of it is sent, so no copy stays behind however the download ends.
    with TemporaryDirectory(prefix="keelmark-") as folder:
        path = Path(folder, "bundle.zip")
        recording.write_bundle(path, only)
        file = path.open("rb")
    name = re.sub(r"^\W|[^\w.-]", "_", recording.key[:100], flags=re.ASCII) + (".excerpt" if only else "")
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.keelmark.zip"',
        "Content-Length": str(os.fstat(file.fileno()).st_size),
    }
    return StreamingResponse(_chunks(file), headers=headers, media_type="application/zip")


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
