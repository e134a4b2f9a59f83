"""Defines the bounds by which a join records how far it has come."""

from typing import NamedTuple

NEVER = -(2**62)


class JoinBounds(NamedTuple):
    """The bounds that define how far a join has come. No bound ever decreases."""

    visible: int = 0
    """The join sees only the entries whose number is below this."""
    settled: int = 0
    """For events numbered below this, the labels that were sent at the same time have been read."""
    watermark: int = NEVER
    """A settled event has finished its wait if its time is at or before the watermark."""
    announced: int = 0
    """The entries numbered below this have had their provisional examples, if any were due."""
