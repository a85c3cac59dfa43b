"""Which session a call belongs to, when clients and tools are shared between threads and tasks."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keelmark.capture.sdk.session import Session

entered: ContextVar[tuple[Session, ...]] = ContextVar("keelmark_sessions", default=())


def choose_session(owner: Session | None) -> Session | None:
    """The innermost `with` block around the call, or else the session that wrapped what is called.

    The owner also keeps the call if it is used without `with`, or if its block encloses an unrelated one.
    """
    around = entered.get()
    if not around:
        return owner
    innermost = around[-1]
    if innermost is owner:
        return owner
    if innermost.closed:  # This task has outlived it.
        innermost = next((session for session in reversed(around) if not session.closed), innermost)
    if owner is None or owner.closed or innermost.descends_from(owner):
        return innermost
    return owner if owner in around or not owner.was_entered else innermost
