"""`keelmark.verify(path)`, and the trust that an installed keelmark uses when given none."""

from __future__ import annotations

import os
from collections.abc import Iterable

from keelmark.verify.bundle import verify_bundle
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust, read_policy

StrPath = str | os.PathLike[str]


def user_trust_file() -> str:
    """It lives in the user's config folder and never in a store, so evidence cannot vouch for itself."""
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(config, "keelmark", "trust.policy")


def load_trust(keys: Iterable[str] = (), policy_file: StrPath | None = None) -> Trust:
    trust = Trust.given(keys, policy_file)
    if not trust.demanded and os.path.exists(user_trust_file()):
        trust.policy = read_policy(user_trust_file())
    return trust


def verify(
    path: StrPath, *, key: str | Iterable[str] = (), trust: StrPath | None = None, min_grade: str | None = None
) -> Result:
    """Check a bundle, as `keelmark verify` does. The result is true only if the verdict is `verified`.

    A bad bundle is a result, not an exception. A bad `key`, `trust` or `min_grade` raises KeelmarkError.
    """
    return verify_bundle(os.fspath(path), load_trust([key] if isinstance(key, str) else key, trust), min_grade)
