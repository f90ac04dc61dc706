"""Why a call failed. A run that fails raises nothing: its result says how it ended."""


class TerretError(RuntimeError):
    """The base of Terret's errors. On its own, a failure of the store or the system."""


class RefusedError(TerretError):
    """The input was turned away, and nothing was started or changed."""

    def __init__(self, message: str, field: str = "", hint: str | None = None) -> None:
        super().__init__(message)
        self.field = field
        self.hint = hint


class NotFoundError(TerretError):
    """No run, session or question has that name."""


class ConflictError(TerretError):
    """The run is not in a state to do that."""


class BusyError(TerretError):
    """Too much is waiting already."""
