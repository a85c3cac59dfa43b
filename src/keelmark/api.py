"""The function `keelmark.verify`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from keelmark.fast_signatures import use_fast_signatures
from keelmark.formats.registry import examine
from keelmark.verify.bundle import verify_bundle
from keelmark.verify.result import Result
from keelmark.verify.user_trust import StrPath, load_trust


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

    use_fast_signatures()
    given = load_trust(_one_or_more(key), trust, _one_or_more(tsa_ca), _one_or_more(sigstore_root))
    return verify_bundle(os.fspath(path), given, min_grade, examine)


def _one_or_more(value: StrPath | Iterable[StrPath]) -> list[str]:
    return [os.fspath(each) for each in ([value] if isinstance(value, (str, os.PathLike)) else value)]
