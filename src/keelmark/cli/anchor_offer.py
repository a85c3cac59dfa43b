"""The part of `keelmark init` that offers to anchor. Nothing is chosen unless the person chooses it."""

from __future__ import annotations

from keelmark.anchor.services import WELL_KNOWN_AUTHORITIES, Service, configured_services, remember
from keelmark.cli import terminal
from keelmark.cli.terminal import say
from keelmark.proof.errors import KeelmarkError
from keelmark.store.background import start_jobs
from keelmark.store.store import Store


def offer_anchoring(store: Store, *, ask: bool) -> None:
    if configured_services(store):
        return
    say()
    say("Only you vouch for these records' times. A timestamp authority can too: it gets one hash, nothing else.")
    for number, (name, url, _) in enumerate(WELL_KNOWN_AUTHORITIES, 1):
        say(f"  {number}  {name:<9} {url}")
    while ask and (answer := _answer("Use one? Give its number, another's URL, or nothing for none: ")):
        known = {str(number): each for number, each in enumerate(WELL_KNOWN_AUTHORITIES, 1)}
        _, url, root = known.get(answer, ("", answer, "its root certificate"))
        try:
            service = Service("tsa", url)
        except KeelmarkError as error:
            say(f"That was not understood: {error}.")
            continue
        remember(store, service)
        start_jobs(store)
        say(f"Each new head now goes to {url}. For its timestamps to count, give {root} to `keelmark trust add`.")
        return
    say("None is in use. To start at any time: keelmark anchor --tsa URL")


def _answer(question: str) -> str:
    answer = terminal.ask(question).strip()
    return "" if answer.lower() in ("n", "no", "none") else answer
