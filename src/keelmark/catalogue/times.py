"""Recorded times as numbers."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MOMENT = datetime(2262, 1, 1, tzinfo=UTC)  # Nanoseconds no longer fit 63 bits.
_MICROSECOND = timedelta(microseconds=1)


def microseconds_of(time: str) -> int:
    """Since 1970. A recorded time can be anything; what is not one, or is out of range, gives 0."""
    try:
        moment = datetime.fromisoformat(time)
        return (moment - _EPOCH) // _MICROSECOND if _EPOCH < moment < _LAST_MOMENT else 0
    except (ValueError, TypeError):
        return 0
