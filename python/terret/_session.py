"""A vendor's own terminal interface."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from ._awaiting import Reader, outcome

if TYPE_CHECKING:
    from . import _native


class InteractiveSession:
    """A terminal session. It outlives this process, unless it is stopped or its `async with` ends.

    The methods that give input return `False` once it has ended.
    """

    def __init__(self, session: _native.Session) -> None:
        self._session = session
        self._output = Reader(session.read)
        session.accept()

    @property
    def id(self) -> str:
        return self._session.id

    @property
    def vendor(self) -> str:
        return self._session.vendor

    @property
    def tmux_session(self) -> str:
        return self._session.tmux_session

    async def send_keys(self, data: bytes) -> bool:
        """Types these bytes."""
        return await outcome(self._session.send_keys(data))

    async def paste(self, text: str, *, submit: bool = True) -> bool:
        """Pastes the text in one piece and, if `submit`, then presses Enter."""
        return await outcome(self._session.paste(text, submit))

    async def resize(self, cols: int, rows: int) -> bool:
        return await outcome(self._session.resize(cols, rows))

    async def read(self) -> bytes | None:
        """The next output, for an xterm, or `None` after the end. Cancelling the wait loses nothing."""
        async with self._output.turn:
            return await self._output.read()

    async def screen(self) -> str:
        """The screen as text. Once the session has ended, its last screen."""
        return await outcome(self._session.screen())

    async def stop(self) -> None:
        """Ends the CLI and all that it started."""
        await outcome(self._session.stop())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()
