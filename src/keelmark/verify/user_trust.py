"""The trust that an installed keelmark uses when it is given none."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from keelmark.folders import config_path
from keelmark.proof.errors import KeelmarkError
from keelmark.verify.trust import Trust

StrPath = str | os.PathLike[str]


def user_trust_file() -> str:
    return config_path("trust.policy")


def user_roots_folder() -> str:
    """Holds what tlog-policy cannot express: authorities' certificates (.pem) and Sigstore roots (.json)."""
    return config_path("roots")


def user_roots(suffix: str) -> list[str]:
    folder = user_roots_folder()
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if name.endswith(suffix) and not name.startswith(".")]


def load_trust(
    keys: Sequence[str] = (),
    policy_file: StrPath | None = None,
    tsa_files: Sequence[StrPath] = (),
    sigstore_roots: Sequence[StrPath] = (),
) -> Trust:
    """Exactly what is given. Only if nothing is, what the user has added with `keelmark trust`."""
    if keys or policy_file is not None or tsa_files or sigstore_roots:
        return Trust.given(keys, policy_file, tsa_files, sigstore_roots)
    own_policy = user_trust_file() if os.path.exists(user_trust_file()) else None
    trust = Trust.given((), own_policy, user_roots(".pem"), user_roots(".json"))
    trust.demanded = False
    return trust


def trust_if_readable() -> Trust:
    """For work that a mistake in the trust file must not stop: an anchor cannot be had later for the same time."""
    with suppress(KeelmarkError):
        return load_trust()
    return Trust()
