"""The types of the two replies that have no schema in the protocol."""

from typing import TypedDict

from .protocol import RunError, Usage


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
