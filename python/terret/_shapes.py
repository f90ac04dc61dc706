"""The types of the replies that `terret schema` does not print."""

from typing import TypedDict

from .protocol import RunError, RunResult, Usage


class Turn(TypedDict):
    """What the agent made of one message."""

    turn: int
    text: str
    usage: Usage
    interrupted: bool
    error: RunError | None


class SessionInfo(TypedDict):
    id: str
    vendor: str
    tmux_session: str
    started_at: str


class BatchResult(TypedDict):
    """How a batch or comparison ended. Its lists are in the order of the tasks, with `None` for one never started."""

    finished: bool
    runs: list[str | None]
    results: list[RunResult | None]
    completed: int
    failed: int
    usage: Usage
    stopped: RunError | None
    cancelled: bool
