"""A reader of events."""

from __future__ import annotations

import json
from collections import deque
from typing import TYPE_CHECKING, Self

from ._awaiting import Reader

if TYPE_CHECKING:
    from . import _native
    from .protocol import Event


class CodingCliEventStream:
    """Gives each event once and in order, however slowly it is read. Reading or dropping it does nothing to a run."""

    def __init__(self, events: _native.Events) -> None:
        self._batches = Reader(events.next_batch)
        self._decoded: deque[Event] = deque()

    async def recv(self) -> Event | None:
        """The next event, or `None` at the end. Cancelling the wait loses nothing."""
        if not self._decoded:
            async with self._batches.turn:
                while not self._decoded:
                    batch = await self._batches.read()
                    if batch is None:
                        return None
                    self._decoded.extend(json.loads(batch))
        return self._decoded.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        event = await self.recv()
        if event is None:
            raise StopAsyncIteration
        return event
