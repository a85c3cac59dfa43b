"""Audits the archive that a store pushes to. Its cosignatures, which the store keeps, are the receipts."""

from __future__ import annotations

from keelmark.anchor.audit_report import AuditReport, check_cosigned
from keelmark.outbound import shown_url
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.proof.note import Note
from keelmark.store.log import StoreLog
from keelmark.store.origin import Origin
from keelmark.store.store import Store
from keelmark.team.push.client import Channel
from keelmark.team.push.destination import Destination, anchor_tag
from keelmark.team.upload import MAX_ORIGINS, PushStatus, checkpoint_size
from keelmark.verify.wording import count_of


def pushed_origins(log: StoreLog) -> list[Origin]:
    """Newest first. The archive takes a copy, or a store that has lost its key, for a machine of its own."""
    own = log.own()
    lost = [at for at, each in enumerate(own, 1) if each.handover and not each.handover.endorsed]
    return own[: min(lost, default=None)]


def forgotten_heads(origin: Origin, status: PushStatus) -> str:
    """In words, if the archive admits to less than it has cosigned. Read the anchors before asking for the status."""
    held = status.logs.get(origin.key.name)
    cosigned, admitted = (
        origin.anchors.newest(anchor_tag(status.archive)),
        checkpoint_size(held.cosigned) if held else 0,
    )
    return f"it cosigned {count_of(cosigned, 'head')}, and now admits to {admitted:,}" if admitted < cosigned else ""


def audit_archive(store: Store, channel: Channel, destination: Destination) -> AuditReport:
    """It shows that the archive stands by the heads. That it still has the records is for `team check` to show."""
    url = shown_url(destination.url)
    report, step = AuditReport(f"the archive {url}", url, destination.key or None), "receipts"
    try:
        standing = pushed_origins(StoreLog(store))[:MAX_ORIGINS]
        receipts = sum(len(each.anchors.by_service.get(anchor_tag(destination.key), ())) for each in standing)
        status = channel.status([origin.key.name for origin in standing])
        if destination.key not in ("", status.archive):
            raise TamperedError(f"its key is {status.archive}, and not {destination.key} as before")
        for origin in standing:
            if forgotten := forgotten_heads(origin, status):
                raise TamperedError(f"it was rolled back: {forgotten}. Tell its admin")
        report.passed(step, f"it admits to each cosignature that it gave this store ({receipts:,})")
        step = "store"
        for origin in standing:
            if (held := status.logs.get(origin.key.name)) and held.cosigned:
                check_cosigned(report, standing, origin, Note.parse(held.cosigned.encode()), "the archive")
        report.passed(step, "the store's log extends all that the archive has cosigned")
    except (KeelmarkError, OSError) as error:
        report.stopped(step, error)
    return report
