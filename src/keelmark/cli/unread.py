"""Says what a command could not read, so that its answer is not taken for the whole."""

from __future__ import annotations

from itertools import islice

from keelmark.cli.terminal import say
from keelmark.verify.wording import count_of

_LISTED = 10


def say_unread(unread: dict[str, str], *, err: bool) -> None:
    """`unread` is by session."""
    for session, text in islice(unread.items(), _LISTED):
        say(f"Not read in session {session}: {text}.", "yellow", err=err)
    if len(unread) > _LISTED:
        more = count_of(len(unread) - _LISTED, "more session")
        say(f"{more} could not be read in full. `keelmark list` marks them.", "yellow", err=err)
