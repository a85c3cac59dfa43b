"""A token bucket for each client address, in bounded memory."""

from __future__ import annotations

import time

BURST_SECONDS = 10
MAX_CLIENTS = 100_000


class RateLimit:
    """A `rate` of zero is no limit."""

    def __init__(self, rate: float) -> None:
        self._rate, self._burst = rate, max(rate * BURST_SECONDS, 1)
        self._buckets: dict[str, tuple[float, float]] = {}  # Least recently seen first.

    def allows(self, client: str) -> bool:
        if not self._rate:
            return True
        now = time.monotonic()
        tokens, then = self._buckets.pop(client, (self._burst, now))
        tokens = min(tokens + (now - then) * self._rate, self._burst)
        self._buckets[client] = tokens - 1 if tokens >= 1 else tokens, now
        if len(self._buckets) > MAX_CLIENTS:
            self._buckets = dict(list(self._buckets.items())[MAX_CLIENTS // 2 :])
        return tokens >= 1
