"""What a wire format has to offer."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Record: TypeAlias = dict[str, Any]


class Codec(NamedTuple):
    recognises: Callable[[bytes], bool]
    decode: Callable[[bytes], Record]
    """Raises `InvalidInputError`, or `RecursionError` for a value that is nested too deeply."""
    encode: Callable[[object], bytes]
    """Writes the answer to a query that came in this format."""
    most_levels: Callable[[bytes], int] = len
    """A quick upper bound on a value's nesting, which spares most records a walk."""
