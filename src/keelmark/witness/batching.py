"""Group commit: the submissions that arrive during one write to the disk share the next."""

from __future__ import annotations

import asyncio

from keelmark.witness.core import Cosigned, Witness
from keelmark.witness.request import RefusedError, Submission

MAX_BATCH = 256
MAX_WAITING = 4096


class Batcher:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._waiting: list[tuple[Submission, asyncio.Future[Cosigned | RefusedError]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def cosign(self, submission: Submission) -> Cosigned | RefusedError:
        if len(self._waiting) >= MAX_WAITING:
            return RefusedError(503, "the witness is overloaded; try again shortly")
        outcome = asyncio.get_running_loop().create_future()
        self._waiting.append((submission, outcome))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        result: Cosigned | RefusedError = await asyncio.shield(outcome)
        return result

    async def _write(self) -> None:
        while self._waiting:
            await self._gather()
            batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
            try:
                results = await self._cosign_many([submission for submission, _ in batch])
            except Exception as error:
                for _, outcome in batch:
                    outcome.set_exception(error)
            else:
                for (_, outcome), result in zip(batch, results):
                    outcome.set_result(result)

    async def _gather(self) -> None:
        """Waits only while each turn of the loop brings another, for a turn accepts just one new connection."""
        count = 0
        while count < len(self._waiting) < MAX_BATCH:
            count = len(self._waiting)
            await asyncio.sleep(0)

    async def _cosign_many(self, submissions: list[Submission]) -> list[Cosigned | RefusedError]:
        if self._witness.is_remote:
            return await asyncio.to_thread(self._witness.cosign_many, submissions)
        # A local commit is over too soon to repay a thread's fight for the interpreter. Requests wait in the kernel.
        return self._witness.cosign_many(submissions)
