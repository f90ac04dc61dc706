"""Python's values as the JSON that the library takes, and its results as Python's."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ._native import JSON_NESTING

if TYPE_CHECKING:
    from .protocol import RunResult


def encode(value: object) -> str:
    try:
        return json.dumps(value, default=_plain, allow_nan=False)
    except TypeError as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError(f"it is nested more than {JSON_NESTING} levels deep") from None


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{value!r} has no JSON form")


class Order:
    """A request as the caller gave it: a mapping, keyword arguments that override it, and perhaps a callback."""

    def __init__(self, request: Mapping[str, object] | None, fields: Mapping[str, object], callback: object) -> None:
        if not isinstance(request, Mapping | None):
            raise ValueError(f"a request is a dict, not {type(request).__name__}")  # noqa: TRY004 (as in atomr)
        merged: dict[str, Any] = {**(request or {}), **fields}
        if callback is not None:
            if not callable(callback):
                raise ValueError(f"on_approval: it must be a function, not {type(callback).__name__}")
            if merged.setdefault("approvals", "ask") == "deny":
                raise ValueError("approvals: with `deny`, on_approval would never be called")
        # Known by its methods, so that Pydantic is never imported here.
        self._model = merged["schema"] if hasattr(merged.get("schema"), "model_json_schema") else None
        if self._model is not None:
            merged["schema"] = self._model.model_json_schema()
        self.json = encode(merged)

    def result(self, text: str) -> RunResult:
        return self.typed(json.loads(text))

    def typed(self, result: RunResult) -> RunResult:
        if self._model is not None and "structured_output" in result:
            # Through JSON, since a strict model takes a date or a tuple from JSON but not from a string or a list.
            result["structured_output"] = self._model.model_validate_json(json.dumps(result["structured_output"]))
        return result
