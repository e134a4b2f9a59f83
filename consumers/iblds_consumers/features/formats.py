"""The stage's progress and its commands, as the relays' state topic holds them."""

from typing import TypeAlias

import msgspec
import numpy as np

from iblds.core.values import Target
from iblds.storage.formats import Format

# Topic names contain no space, so this cannot collide with a progress key.
COMMAND_KEY = b"entity command "


class BacklogProgress(msgspec.Struct):
    """How far a backlog has been released in the order of time."""

    started_ms: int
    ends: dict[str, dict[int, int]]
    """The backlog reaches from the committed positions to these offsets."""
    released_ms: int = -(2**63)
    released_at_that_time: int = 0


class ChangelogPosition(msgspec.Struct):
    """The numbers of the changes that hold the history."""

    first: int = 0
    end: int = 0


class StageProgress(msgspec.Struct):
    """What the stage commits together with its changes, its entries and its source positions."""

    changes: ChangelogPosition = msgspec.field(default_factory=ChangelogPosition)
    backlog: BacklogProgress | None = None
    commands: int = 0
    erased_rows: int = 0
    """How many commands it has carried out, and how many rows those have erased."""
    imported_spans: dict[str, tuple[int, int]] = {}
    """By stream, the times of the first and last event of an imported history."""


class EraseEntities(msgspec.Struct, tag=True):
    """Removes entities, given as the hashes of their fields and values, and events by their ids."""

    stream: str | None
    entities: list[int]
    ids: list[int]


class Recount(msgspec.Struct, tag=True):
    """Takes the labels of events out of the history, or with the sign 1 puts them back."""

    keys: np.ndarray  # type: ignore[type-arg, unused-ignore]
    times_ms: list[int]
    labels: list[Target]
    sign: int


class ImportHistory(msgspec.Struct, tag=True):
    """Loads a saved model's history of one stream from these offsets of the entities topic."""

    stream: str
    start: int
    end: int


StageCommand: TypeAlias = EraseEntities | Recount | ImportHistory

STAGE_FORMAT = Format("feature stage's position", b"esta", StageProgress)
STAGE_COMMAND_FORMAT: Format[StageCommand] = Format("entity command", b"ecmd", StageCommand)  # type: ignore[arg-type]
