"""What the recorder does about its own failures, instead of raising them into the agent."""

from __future__ import annotations

from contextlib import suppress


def warn(message: str) -> None:
    import logging

    with suppress(Exception):  # A handler may write to the disk that is full.
        logging.getLogger("keelmark").warning("keelmark: %s", message)
