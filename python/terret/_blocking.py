"""One run, with no event loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from . import _native
from ._approvals import answer_blocking
from ._harness import raise_if_not_started
from ._wire import Order

if TYPE_CHECKING:
    from ._approvals import OnApproval
    from .protocol import Request, RunResult


def run(
    vendor_name: str | None = None,
    task: str | None = None,
    /,
    *,
    on_approval: OnApproval | None = None,
    **fields: Unpack[Request],
) -> RunResult:
    """Runs to the end, by default in the current directory. Ctrl-C cancels the run.

    The two positional arguments are the request's `vendor` and `prompt`.
    """
    given = {"vendor": vendor_name, "prompt": task, "workdir": None if fields.get("resume") else "."}
    order = Order({key: value for key, value in given.items() if value is not None}, fields, on_approval)
    # The call has no name, because a notebook keeps the variables of an interrupted function, and with them the run.
    started = _native.Harness(None, None).start(order.json).wait()
    try:
        if on_approval:
            answer_blocking(started, on_approval)
        result = started.result().wait()
    finally:
        started.stop().wait()
    return raise_if_not_started(order.result(result))
