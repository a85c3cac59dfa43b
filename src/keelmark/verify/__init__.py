"""Checks a bundle, or record lines handed to it: completeness, grade and verdict. Standard library only."""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    """`keelmark.verify` names both this package and the function in `api`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from keelmark.verify.api import verify

        return verify(*args, **kwargs)


sys.modules[__name__].__class__ = _CallablePackage
