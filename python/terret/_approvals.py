"""Puts a run's questions to the caller's function."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

from ._awaiting import outcome
from .errors import ConflictError, NotFoundError

if TYPE_CHECKING:
    from . import _native
    from .protocol import ApprovalRequestedEvent, Decision

    Verdict: TypeAlias = bool | Decision
    OnApproval: TypeAlias = Callable[[ApprovalRequestedEvent], Verdict | Awaitable[Verdict]]


def encode_answer(verdict: object, reason: str | None = None) -> str:
    if isinstance(verdict, bool):
        verdict = "allow" if verdict else "deny"
    if not isinstance(verdict, str):
        raise TypeError(f"an answer is True, False or a decision such as 'allow_for_run', not {verdict!r}")
    return json.dumps({"decision": verdict, "reason": reason})


@contextmanager
def _denying_on_error(run: _native.Run, question: ApprovalRequestedEvent) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        import logging

        logging.getLogger("terret").exception("on_approval failed, so %s is denied", question["name"])
        # The reason reaches the model, so it leaves out the exception's own text.
        _answer(run, question, False, f"The approval callback failed with {type(error).__name__}.")


def _answer(run: _native.Run, question: ApprovalRequestedEvent, verdict: object, reason: str | None = None) -> None:
    """It blocks, but only until the run's task has taken the answer."""
    # The question may have timed out, or been answered from elsewhere, or its run may have ended.
    with suppress(NotFoundError, ConflictError):
        run.answer(question["approval_id"], encode_answer(verdict, reason)).wait()


async def answer_on_loop(run: _native.Run, callback: OnApproval) -> None:
    events = run.events(0)
    while questions := await outcome(events.next_questions()):
        for question in json.loads(questions):
            with _denying_on_error(run, question):
                verdict = callback(question)
                _answer(run, question, await verdict if isinstance(verdict, Awaitable) else verdict)


def answer_blocking(run: _native.Run, callback: OnApproval) -> None:
    events = run.events(0)
    while questions := events.next_questions().wait():
        for question in json.loads(questions):
            with _denying_on_error(run, question):
                verdict = callback(question)
                _answer(run, question, _await_in_thread(verdict) if isinstance(verdict, Awaitable) else verdict)


def _await_in_thread(verdict: Awaitable[Verdict]) -> Verdict:
    """This thread may have a running loop already, as a notebook's has. A daemon lets Ctrl-C leave at once."""
    import asyncio
    import threading
    from concurrent.futures import Future

    settled: Future[Verdict] = Future()

    async def settle() -> None:
        try:
            settled.set_result(await verdict)
        except BaseException as error:  # noqa: BLE001 (the waiting thread raises it)
            settled.set_exception(error)

    threading.Thread(target=asyncio.run, args=(settle(),), daemon=True).start()
    return settled.result()
