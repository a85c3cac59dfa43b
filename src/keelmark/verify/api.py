"""`keelmark.verify(path)`, and the trust that an installed keelmark uses when given none."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from keelmark.folders import config_path
from keelmark.proof.errors import KeelmarkError
from keelmark.verify.result import Result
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


def verify(
    path: StrPath,
    *,
    key: str | Iterable[str] = (),
    trust: StrPath | None = None,
    tsa_ca: StrPath | Iterable[StrPath] = (),
    sigstore_root: StrPath | Iterable[StrPath] = (),
    min_grade: str | None = None,
) -> Result:
    """Check a bundle, as `keelmark verify` does. The result is true only if the verdict is `verified`.

    A bad bundle is a result, not an exception. Any other bad argument raises KeelmarkError.
    """
    from keelmark.verify.bundle import verify_bundle  # Whatever signs or lists loads this module too, for its trust.

    given = load_trust(_one_or_more(key), trust, _one_or_more(tsa_ca), _one_or_more(sigstore_root))
    return verify_bundle(os.fspath(path), given, min_grade)


def _one_or_more(value: StrPath | Iterable[StrPath]) -> list[str]:
    return [os.fspath(each) for each in ([value] if isinstance(value, (str, os.PathLike)) else value)]
