"""What an erasure would do to a session, or did, in a store and in a team archive alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from keelmark.events.event import Json
from keelmark.proof.errors import TamperedError, explain
from keelmark.store.erasure.plan import ErasureTarget, Plan


class ErasureOutcome(NamedTuple):
    """How many records lose everything, and how many only some text. With a `problem`, that is what stays."""

    session: str
    request: ErasureTarget
    records: int = 0
    masked: int = 0
    problem: str = ""
    strays: tuple[str, ...] = ()  # Paths in the store.
    details: Mapping[str, Any] = MappingProxyType({})  # For a person to check, from a preview.

    @classmethod
    def of(cls, name: str, plan: Plan) -> ErasureOutcome:
        return cls(name, plan.request, len(plan.whole), len(plan.masked))

    @property
    def is_empty(self) -> bool:
        return not (self.records or self.masked or self.strays or self.problem)

    def refused(self, error: Exception, repair: str = "keelmark repair") -> ErasureOutcome:
        is_damage = isinstance(error, TamperedError)
        return self._replace(problem=f"it is damaged: {error}. See `{repair}`" if is_damage else explain(error))

    def to_json(self) -> Json:
        fields = {name: getattr(self, name) for name in ("session", "records", "masked", "problem")}
        source = self.request.inherited.source if self.request.inherited else None
        return fields | {"copied_from": source, "strays": list(self.strays), **self.details}


def copies_first(
    carry_out: Callable[[ErasureOutcome], ErasureOutcome], previewed: Iterable[ErasureOutcome]
) -> list[ErasureOutcome]:
    """Copies are found through their source, so it goes last, and a run that is cut off can be made again."""
    previewed = list(previewed)
    done = {each.session: carry_out(each) for each in sorted(previewed, key=lambda each: not each.request.inherited)}
    return [done[each.session] for each in previewed]
