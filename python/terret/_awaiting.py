"""Awaits native calls on asyncio. It imports asyncio late, which a blocking script never needs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from . import _native

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
Context = TypeVar("Context", bound=AbstractAsyncContextManager[Any, None])


class _Waiters:
    """The calls that one event loop waits for."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.inbox = _native.Inbox()
        self.tickets = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.inbox.fileno(), self.wake)

    def wake(self) -> None:
        for ticket in self.inbox.take():
            future = self.futures.get(ticket)
            if future and not future.done():
                future.set_result(None)


_waiters: WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = WeakKeyDictionary()


async def outcome(call: _native.Call[T]) -> T:
    """Cancelling this leaves the call as it is, so it can be awaited again."""
    import asyncio

    loop = asyncio.get_running_loop()
    waiters = _waiters.get(loop) or _waiters.setdefault(loop, _Waiters(loop))
    ticket = next(waiters.tickets)
    waiters.futures[ticket] = loop.create_future()
    try:
        call.notify(waiters.inbox, ticket)
        await waiters.futures[ticket]
    finally:
        del waiters.futures[ticket]
    return call.wait()


class Reader(Generic[T]):
    """Reads one item at a time. A read that is cancelled, as by a timeout, leaves its item for the next."""

    def __init__(self, begin: Callable[[], _native.Call[T]]) -> None:
        import asyncio

        self.turn = asyncio.Lock()
        self._begin = begin
        self._pending: _native.Call[T] | None = None

    async def read(self) -> T:
        """The caller holds `turn`."""
        self._pending = self._pending or self._begin()
        try:
            item = await outcome(self._pending)
        except Exception:
            self._pending = None
            raise
        self._pending = None
        return item


class Started(Coroutine[Any, Any, T]):
    """The coroutine of work that has begun already.

    A plain one that is cancelled before its first step runs none of its code, and would leave that work going.
    """

    def __init__(self, call: _native.Call[object], rest: Coroutine[Any, Any, T]) -> None:
        self._call = call
        self._rest = rest

    def send(self, value: Any, /) -> Any:
        return self._rest.send(value)

    def throw(self, *error: Any) -> Any:
        self._call.abandon()
        return self._rest.throw(*error)

    def close(self) -> None:
        self._call.abandon()
        self._rest.close()

    def __next__(self) -> Any:
        return self.send(None)

    def __await__(self) -> Generator[Any, None, T]:
        # It has every method that `await` uses.
        return self  # type: ignore[return-value]


class Opening(Started[Context]):
    """Await it, or use it in `async with`."""

    async def __aenter__(self) -> Context:
        self._opened = await self
        await self._opened.__aenter__()
        return self._opened

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._opened.__aexit__(kind, error, traceback)
