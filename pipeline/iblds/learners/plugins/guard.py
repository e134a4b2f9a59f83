"""Calls into other people's code, whose failures become errors of ours."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from iblds.errors import IbldsError

_LONGEST_CAUSE = 300


def guarded(kind: type[IbldsError], what: str, call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_theirs = frame.filename != __file__ and not frame.filename.startswith("<")
        place = f" ({Path(frame.filename).name}, line {frame.lineno})" * is_theirs
        cause = " ".join(" ".join(traceback.format_exception_only(error)).split())[:_LONGEST_CAUSE]
        cause = cause.encode(errors="replace").decode()
        raise kind(f"{what} raised {cause}{place}") from error
