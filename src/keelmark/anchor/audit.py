"""Audits a store's witnesses, and the store against the checkpoints that left this machine."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from keelmark.anchor.audit_report import AuditReport
from keelmark.anchor.journal import Seen, parse_heads
from keelmark.anchor.services import Service, configured_services
from keelmark.anchor.transport import Transport
from keelmark.anchor.witness_audit import WitnessAudit
from keelmark.proof.errors import KeelmarkError, TamperedError, UnreadableError
from keelmark.proof.note import Key
from keelmark.store.anchor_memory import AnchorMemory
from keelmark.store.log import StoreLog, part_from_original
from keelmark.store.origin import Origin
from keelmark.store.store import Store

MAX_PUBLISHED_BYTES = 64 << 20


def read_published(path: Path) -> list[Seen]:
    with open(path, "rb") as file:
        data = file.read(MAX_PUBLISHED_BYTES + 1)
    if len(data) > MAX_PUBLISHED_BYTES:
        raise UnreadableError(f"{path} is larger than {MAX_PUBLISHED_BYTES >> 20} MB; pass its newest heads")
    return parse_heads(data, str(path))


def audit(
    store: Store,
    witnesses: list[Service],
    transport: Transport,
    published: list[Seen],
    addresses: list[Service],
    *,
    full: bool = False,
    has_archive: bool = False,
) -> list[AuditReport]:
    """Reports on each witness, and then on the store. Each witness is also asked what it saw of the others."""
    if not witnesses and (published or addresses or not (has_archive or AnchorMemory(store).checkpoints())):
        raise KeelmarkError(
            "there is no witness to audit; name one with --witness, or set one up with `keelmark anchor`"
        )
    if has_archive or configured_services(store):  # Otherwise it may be someone else's, and is left as it is.
        part_from_original(store)
    reports = [
        WitnessAudit(store, each, transport, full=full).run(
            published, addresses, [other for other in witnesses if other != each]
        )
        for each in witnesses
    ]
    names = {Key.parse(report.key).name for report in reports if report.key}
    compared = {head.source for head in published if head.checkpoint.origin in names}
    for source in sorted({head.source for head in published} - compared):
        reports.append(AuditReport(source))
        reports[-1].stopped("published", UnreadableError("it has no head of a witness that was audited"))
    return [*reports, audit_store(store)]


def audit_store(store: Store) -> AuditReport:
    """Compares the store with the checkpoints that left this machine, which needs no network."""
    report, memory = AuditReport(f"the store {store.path}"), AnchorMemory(store)
    try:
        remembered, log = memory.checkpoints(), StoreLog(store)  # In this order, in case the key is changed meanwhile.
        for origin in log.standing():
            origin.check_anchored()
        memory.check_log(log)
        for name in sorted(remembered.keys() - {_name_of(origin) for origin in log.origins}):
            raise TamperedError(
                f"it was replaced: the log {name} was anchored from here, and is gone. "
                f"If you replaced it on purpose, remove {memory.path(name)}"
            )
        report.passed("store", "its log extends every checkpoint that was anchored from this machine")
    except (KeelmarkError, OSError) as error:
        report.stopped("store", error)
    return report


def _name_of(origin: Origin) -> str:
    with suppress(KeelmarkError):  # `repair` may have written it off as damaged.
        return origin.key.name
    return ""
