"""Defines a model's version, which names the range of input records that it has learned."""

import re
from typing import NamedTuple, Self

from iblds_consumers.runtime.state.layout import Lineage

_PATTERN = re.compile(r"([\w.-]+):(\d{1,9}):(t?\d{1,19})\.\.(-1|\d{1,19}):[0-9a-f]+", re.ASCII)


class LogPosition(NamedTuple):
    """The records of one partition of the examples topic that a learner's model has taken."""

    learner: str
    partition: int
    origin: str
    """The offset of the first record or of the import, or else `t` and the time of creation."""
    last_offset: int

    @classmethod
    def of_version(cls, model_version: str) -> Self | None:
        found = _PATTERN.fullmatch(model_version)
        return found and cls(found[1], int(found[2]), found[3], int(found[4]))

    def version(self, checksum: int) -> str:
        """Returns the version's text. `checksum` covers the settings that shaped the model."""
        return f"{self.learner}:{self.partition}:{self.origin}..{self.last_offset}:{checksum:08x}"


def origin_of(lineage: Lineage) -> str:
    return f"t{lineage.created_ms}" if lineage.origin_offset is None else str(lineage.origin_offset)
