"""Run any coding-agent CLI behind one request, one event stream and one result.

Requests, events and results are plain dicts, whose types are in `terret.protocol`.
"""

from . import _native
from ._blocking import run
from ._events import CodingCliEventStream
from ._harness import CodingCliHarness
from ._run import Conversation, Run
from ._session import InteractiveSession
from .errors import BusyError, ConflictError, NotFoundError, RefusedError, TerretError

__version__ = _native.VERSION
__all__ = [
    "BusyError",
    "CodingCliEventStream",
    "CodingCliHarness",
    "ConflictError",
    "Conversation",
    "InteractiveSession",
    "NotFoundError",
    "RefusedError",
    "Run",
    "TerretError",
    "run",
]
