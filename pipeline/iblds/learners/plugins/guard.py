"""Calls a user's code, and converts its exceptions to iblds errors."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from iblds.errors import IbldsError

_MAX_CAUSE_LENGTH = 300


def guarded(
    error_type: type[IbldsError], what: str, call: Callable[..., Any], *arguments: object
) -> Any:
    """Returns `call(*arguments)`, or raises `error_type` with a one-line cause and its location."""
    try:
        return call(*arguments)
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_user_code = frame.filename != __file__ and not frame.filename.startswith("<")
        location = f" ({Path(frame.filename).name}, line {frame.lineno})" if is_user_code else ""
        words = " ".join(traceback.format_exception_only(error)).split()
        cause = " ".join(words)[:_MAX_CAUSE_LENGTH].encode(errors="replace").decode()
        raise error_type(f"{what} raised {cause}{location}") from error
