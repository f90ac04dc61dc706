"""The package's front door."""

from __future__ import annotations

import atexit
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

from . import _native
from ._awaiting import Opening, Started, outcome
from ._events import CodingCliEventStream
from ._run import Conversation, Run
from ._session import InteractiveSession
from ._wire import Order, encode
from .errors import TerretError

if TYPE_CHECKING:
    from os import PathLike

    from ._approvals import OnApproval
    from ._shapes import BatchResult, SessionInfo
    from .protocol import Budget, Changes, Request, RunResult

AnyRun = TypeVar("AnyRun", bound=Run)

atexit.register(_native.shut_down)


class CodingCliHarness:
    """Starts runs and sessions.

    A request is a dict, keyword arguments, or both. The work begins at the call, and a request of the wrong shape
    raises `ValueError` there. Any other refusal raises a `TerretError` at the `await`.
    """

    def __init__(self, *, home: str | PathLike[str] | None = None, config: str | PathLike[str] | None = None) -> None:
        """The directory of the store and the configuration file have the same defaults as the command's."""
        self._harness = _native.Harness(home, config)

    @classmethod
    def local_default(cls) -> Self:
        """A harness with the user's own configuration and store."""
        return cls()

    def vendors(self) -> list[str]:
        """Those built in and those configured, installed or not."""
        return self._harness.vendors()

    def events(self) -> CodingCliEventStream:
        """The events of all runs in the store from now on. It ends when this harness and its runs are gone."""
        return CodingCliEventStream(self._harness.events())

    def run_headless(
        self,
        request: Mapping[str, object] | None = None,
        *,
        on_approval: OnApproval | None = None,
        **fields: Unpack[Request],
    ) -> Started[RunResult]:
        """Runs to the end. Cancelling the task cancels the run."""
        order = Order(request, fields, on_approval)
        starting = self._harness.start(order.json)

        async def finish() -> RunResult:
            return raise_if_not_started(await Run(await outcome(starting), order, on_approval).result())

        return Started(starting, finish())

    def start(
        self,
        request: Mapping[str, object] | None = None,
        *,
        on_approval: OnApproval | None = None,
        **fields: Unpack[Request],
    ) -> Opening[Run]:
        """Starts a run whose events can be read as it works."""
        return self._open(Run, Order(request, fields, on_approval), on_approval)

    def conversation(
        self,
        request: Mapping[str, object] | None = None,
        *,
        on_approval: OnApproval | None = None,
        **fields: Unpack[Request],
    ) -> Opening[Conversation]:
        """Starts a run that stays open for messages. It needs no prompt."""
        return self._open(Conversation, Order(request, {**fields, "conversation": True}, on_approval), on_approval)

    def batch(
        self,
        tasks: Iterable[Mapping[str, object]],
        *,
        name: str | None = None,
        concurrency: int | None = None,
        budget: Budget | None = None,
    ) -> Started[BatchResult]:
        """Runs many requests under one budget. Under a `name`, a second call repeats no task that has finished."""
        # One more than the limit is enough to be refused, and `tasks` may be endless.
        orders = [Order(task, {}, None) for task in itertools.islice(tasks, _native.BATCH_TASKS + 1)]
        requests = [json.loads(order.json) for order in orders]
        batch = {"tasks": requests, "name": name, "concurrency": concurrency, "budget": budget or {}}
        return batch_result(self._harness.batch(encode(batch)), orders)

    def compare(
        self,
        contenders: Sequence[str],
        request: Mapping[str, object] | None = None,
        *,
        repeat: int | None = None,
        concurrency: int | None = None,
        **fields: Unpack[Request],
    ) -> Started[BatchResult]:
        """Gives one task to each `VENDOR` or `VENDOR/MODEL`, in worktrees."""
        order = Order(request, fields, None)
        comparison = {"contenders": contenders, "request": json.loads(order.json)}
        call = self._harness.compare(encode({**comparison, "repeat": repeat, "concurrency": concurrency}))
        return batch_result(call, itertools.repeat(order))

    async def diff(self, run_id: str) -> bytes:
        """The patch of a run that had `worktree`, in git's format."""
        return (await outcome(self._harness.patch_file(run_id))).read_bytes()

    async def apply(self, run_id: str) -> Changes:
        """Brings that patch into the run's directory, all or nothing."""
        changes: Changes = json.loads(await outcome(self._harness.apply(run_id)))
        return changes

    def cancel(self) -> None:
        """Begins to stop every run and batch that this harness has started so far."""
        self._harness.cancel()

    def start_interactive(
        self, request: Mapping[str, object] | None = None, **fields: Unpack[Request]
    ) -> Opening[InteractiveSession]:
        """Starts the vendor's own terminal interface."""
        starting = self._harness.start_session(Order(request, fields, None).json)

        async def session() -> InteractiveSession:
            return InteractiveSession(await outcome(starting))

        return Opening(starting, session())

    def sessions(self) -> list[SessionInfo]:
        """The open sessions of any process, oldest first."""
        return [
            {
                "id": session["id"],
                "vendor": session["vendor"],
                "tmux_session": session["tmux_session"],
                "started_at": session["started_at"].replace("Z", "+00:00"),
            }
            for session in json.loads(self._harness.sessions().wait())
            if not session["closed"]
        ]

    async def stop_session(self, id: str) -> None:
        await outcome(self._harness.stop_session(id))

    def _open(self, kind: type[AnyRun], order: Order, on_approval: OnApproval | None) -> Opening[AnyRun]:
        starting = self._harness.start(order.json)

        async def run() -> AnyRun:
            return kind(await outcome(starting), order, on_approval)

        return Opening(starting, run())


def batch_result(call: _native.Call[str], orders: Iterable[Order]) -> Started[BatchResult]:
    async def finish() -> BatchResult:
        ended, results = json.loads(await outcome(call))
        state: BatchResult = ended
        state["results"] = [result and order.typed(result) for result, order in zip(results, orders, strict=False)]
        return state

    return Started(call, finish())


def raise_if_not_started(result: RunResult) -> RunResult:
    """atomr's clients expect an exception from a CLI that cannot be started."""
    error = result.get("error")
    if error and error["kind"] == "spawn":
        raise TerretError(error["message"])
    return result
