"""What models answer."""

import msgspec

from iblds.core.values import Identifier, Target


class Neighbor(msgspec.Struct, frozen=True):
    """A stored case behind an answer."""

    id: Identifier | None
    y: Target
    distance: float
    age: int
    """Examples learned since this one."""
    x: dict[str, float | str]
