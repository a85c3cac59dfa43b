"""Errors, sorted by what the reader should do next."""


class KeelmarkError(Exception):
    """The message names the cause and, where there is one, the next step."""


class UnreadableError(KeelmarkError):
    """Nothing could be checked: not our format, a newer version, or past a limit."""


class UntrustedError(UnreadableError):
    """Nothing is wrong with it, but nobody whom the person verifying trusts stands behind it."""


class TamperedError(KeelmarkError):
    """The evidence was checked, and it is wrong."""


class BadRecordError(TamperedError):
    """A check failed at one record. Every record before `seq` passed."""

    def __init__(self, seq: int, reason: str) -> None:
        super().__init__(f"record {seq}: {reason}")
        self.seq = seq


def explain(error: BaseException) -> str:
    """An expected error, in words for the user."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
