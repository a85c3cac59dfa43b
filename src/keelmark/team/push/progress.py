"""How far pushing has got, from files alone."""

from __future__ import annotations

from keelmark.capture.status import OK, WARNING, Observation
from keelmark.outbound import shown_url
from keelmark.proof.errors import KeelmarkError, explain
from keelmark.store.background import Backoff
from keelmark.store.log import StoreLog
from keelmark.store.store import Store
from keelmark.team.push.destination import JOB, anchor_tag, configured_destination
from keelmark.verify.wording import count_of


def observe_push(store: Store) -> list[Observation]:
    """For `keelmark status`. A store that has no archive gets no line."""
    try:
        destination, origins = configured_destination(store), StoreLog(store).origins
        if destination is None or not origins:
            return []
        waiting = origins[-1].checkpoint.size - origins[-1].anchors.newest(anchor_tag(destination.key))
    except (KeelmarkError, OSError) as error:
        return [Observation("push", WARNING, f"Nothing can be pushed: {explain(error)}.")]
    url, failure = shown_url(destination.url), Backoff(store, JOB).error(destination.url)
    if waiting <= 0 and not failure:
        return [Observation("push", OK, f"Every head has reached {url}.")]
    text = f"Not yet at {url}: {count_of(waiting, 'head')}. " if waiting > 0 else ""
    text += f"The last try failed: {failure}. " if failure else ""
    return [Observation("push", WARNING, f"{text}Run `keelmark push`.")]
