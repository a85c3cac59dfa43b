"""Which of the archive's sessions its findings and its search leave out, wholly or in part."""

from __future__ import annotations

import json

from sqlalchemy import ColumnElement, func, or_, select

from keelmark.catalogue.catalogue import UNKNOWN_RANK
from keelmark.catalogue.phrases import unread_text
from keelmark.team.archive.database import Transaction
from keelmark.team.archive.tables import Listed, Summary


def unread_sessions(
    db: Transaction, scope: ColumnElement[bool], limit: int, searched_since: str = ""
) -> tuple[int, dict[str, str]]:
    """How many there are in `scope`, and what was not read of the latest, by key."""
    in_part = (Listed.risk >= UNKNOWN_RANK) & Summary.summary.contains('"unread": [{')
    too_old = [Listed.started < searched_since] if searched_since else []
    query = (
        select(Listed.key, Summary.summary)
        .outerjoin(Summary, Summary.key == Listed.key)
        .where(scope, or_(Summary.key.is_(None), in_part, *too_old))
    )
    total = db.scalar(select(func.count()).select_from(query.subquery())) or 0
    latest = db.execute(query.order_by(Listed.active.desc()).limit(limit)).all() if total else []
    return total, {key: _what(summary) for key, summary in latest}


def _what(summary: str | None) -> str:
    if summary is None:
        return "all of it (it has not been indexed yet)"
    return unread_text(json.loads(summary).get("unread", [])) or "the events from before the archive's search period"
