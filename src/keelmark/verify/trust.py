"""Whom the person verifying trusts. Nothing in the evidence can add to it."""

from __future__ import annotations

import os
from collections.abc import Iterable

from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.note import Key
from keelmark.proof.policy import Policy

MAX_POLICY_BYTES = 4 << 20


class Trust:
    """With `demanded`, the person named the signers, so any other is rejected and not merely unknown."""

    def __init__(self, policy: Policy | None = None, *, demanded: bool = False) -> None:
        self.policy = policy or Policy()
        self.demanded = demanded

    @classmethod
    def given(cls, vkeys: Iterable[str], policy_file: str | os.PathLike[str] | None) -> Trust:
        keys = [parse_given_key(vkey) for vkey in vkeys]
        policy = Policy() if policy_file is None else read_policy(policy_file)
        policy.logs += keys
        return cls(policy, demanded=bool(keys) or policy_file is not None)


def parse_given_key(vkey: str) -> Key:
    try:
        return Key.parse(vkey.strip())
    except TamperedError as error:
        raise UnreadableError(f"cannot use that key: {error}. Its owner prints it with `keelmark keys show`") from None


def read_policy(path: str | os.PathLike[str]) -> Policy:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_POLICY_BYTES + 1)
    except OSError as error:
        raise UnreadableError(f"cannot read the trust file {path}: {error.strerror}") from None
    if len(data) > MAX_POLICY_BYTES:
        raise UnreadableError(f"{path} is too large to be a trust file")
    return Policy.parse(data, os.fspath(path))
