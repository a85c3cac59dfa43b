"""The detached process that anchors each new head, and tries a failing service again with back-off."""

from __future__ import annotations

import sys

from keelmark.anchor.services import JOB, configured_services
from keelmark.anchor.submit import anchor_store
from keelmark.anchor.transport import Transport
from keelmark.store.background import Backoff, run_job
from keelmark.store.store import Store

_TRANSPORT = Transport()


def anchor_what_is_due(store: Store) -> float | None:
    services, backoff = configured_services(store), Backoff(store, JOB)
    anchor_store(store, [each for each in services if not backoff.wait(each.tag)], _TRANSPORT)
    backoff = Backoff(store, JOB)
    return min((backoff.wait(each.tag) for each in services if backoff.error(each.tag)), default=None)


if __name__ == "__main__":
    run_job(Store(sys.argv[1]), JOB, anchor_what_is_due)
