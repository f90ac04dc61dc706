"""A run and a conversation that this process started."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Awaitable
from typing import TYPE_CHECKING, Self, TypeVar

from ._approvals import answer_on_loop, encode_answer
from ._awaiting import outcome
from ._events import CodingCliEventStream

if TYPE_CHECKING:
    from . import _native
    from ._approvals import OnApproval, Verdict
    from ._shapes import Turn
    from ._wire import Order
    from .protocol import Event, RunResult

T = TypeVar("T")


class Run:
    """A run. It is cancelled when this object is dropped, its `async with` ends, or a wait for it is cancelled."""

    def __init__(self, run: _native.Run, order: Order, on_approval: OnApproval | None) -> None:
        import asyncio

        self._run = run
        self._order = order
        self._answering = asyncio.create_task(answer_on_loop(run.unclaimed(), on_approval)) if on_approval else None

    @property
    def id(self) -> str:
        return self._run.id

    def events(self, after: int = 0) -> CodingCliEventStream:
        """A reader of the events whose `seq` is above `after`."""
        return CodingCliEventStream(self._run.events(after))

    async def __aiter__(self) -> AsyncIterator[Event]:
        events = self.events()
        while event := await self._cancelling_with_task(events.recv()):
            yield event

    async def result(self) -> RunResult:
        """Waits for the end."""
        result = await self._cancelling_with_task(outcome(self._run.result()))
        self._stop_answering()
        return self._order.result(result)

    async def answer(self, approval_id: str, verdict: Verdict, reason: str | None = None) -> None:
        """Answers an `approval_requested` event."""
        await outcome(self._run.answer(approval_id, encode_answer(verdict, reason)))

    async def cancel(self) -> None:
        """Stops the run, and waits until it is stored. A finished run stays as it is."""
        self._stop_answering()
        await outcome(self._run.stop())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.cancel()

    def _stop_answering(self) -> None:
        if self._answering:
            self._answering.cancel()

    async def _cancelling_with_task(self, waiting: Awaitable[T]) -> T:
        import asyncio

        try:
            return await waiting
        except asyncio.CancelledError:
            await self.cancel()
            raise


class Conversation(Run):
    """A run that takes one message after another. Its `async with` closes it, or cancels it at an exception."""

    async def ask(self, text: str) -> Turn:
        """Sends a message, and waits for its turn to end."""
        turn: Turn = json.loads(await self._cancelling_with_task(outcome(self._run.ask(text))))
        return turn

    async def send(self, text: str) -> int:
        """Queues a message, and returns the number that its `turn_finished` event will have."""
        return await outcome(self._run.send(text))

    async def interrupt(self) -> None:
        """Ends the current turn. The conversation stays open."""
        await outcome(self._run.interrupt())

    async def close(self) -> RunResult:
        """Lets the queued messages have their turns, and waits for the end."""
        await self._cancelling_with_task(outcome(self._run.close()))
        return await self.result()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await (self.cancel() if kind else self.close())
