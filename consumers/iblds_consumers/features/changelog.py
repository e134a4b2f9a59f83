"""Writes an entity history as a log of changed rows, and rebuilds it from that log. It does no I/O.

Each commit writes the rows that changed. Once those add up, a sweep writes all other rows again, a
few with each commit. When a sweep is complete, the log before its start can be deleted.
"""

from iblds.entities.history import EntityHistory
from iblds.entities.saved import HISTORY_FORMAT
from iblds.entities.spec import EntitySpec
from iblds.errors import SnapshotError
from iblds_consumers.features.formats import ChangelogPosition

MAX_RECORD_BYTES = 500_000
IMPORT_KEY = b"import"
# A restore then reads at most 3.5 times the history, and twice as much is written as has changed.
_CHANGED_SHARE_BEFORE_SWEEP, _SWEPT_PER_CHANGED_ROW = 0.5, 2
_MIN_CHANGED_BEFORE_SWEEP, _MIN_SWEPT_ROWS = 200_000, 10_000


class ChangelogWriter:
    """Turns the changes of a history into numbered records."""

    def __init__(self, history: EntityHistory, position: ChangelogPosition) -> None:
        self._history, self._position = history, position
        history.tables.keep_changes()
        self._changed_rows = 0
        self._sweep_start: int | None = None
        self.wants_sweep = position.end > position.first
        """Set after a restore or an erasure, when the log holds what is no longer needed."""

    @property
    def is_sweep_due(self) -> bool:
        tables = self._history.tables
        enough = max(_CHANGED_SHARE_BEFORE_SWEEP * len(tables), _MIN_CHANGED_BEFORE_SWEEP)
        return self._sweep_start is None and (self.wants_sweep or self._changed_rows > enough)

    def start_sweep(self) -> None:
        self._history.tables.restart_sweep()
        self._sweep_start, self.wants_sweep = self._position.end, False

    def take_records(self) -> tuple[list[tuple[bytes, bytes]], bool]:
        """Returns the keys and values to write, and whether they complete a sweep."""
        tables, position, is_complete = self._history.tables, self._position, False
        self._changed_rows += (changed := tables.changed_count())
        if self._sweep_start is not None and tables.sweep(
            max(_SWEPT_PER_CHANGED_ROW * changed, _MIN_SWEPT_ROWS)
        ):
            position.first, is_complete = self._sweep_start, True
            self._sweep_start, self._changed_rows = None, 0
        changes = enumerate(self._history.take_changes(MAX_RECORD_BYTES), position.end)
        records = [(b"%d" % number, HISTORY_FORMAT.serialize(change)) for number, change in changes]
        position.end += len(records)
        return records, is_complete


class ChangelogReader:
    """Rebuilds a history from the records of its log."""

    def __init__(self, spec: EntitySpec | None) -> None:
        """Without a spec, that of the records is taken."""
        self._spec = spec
        self.history = EntityHistory(spec) if spec else None
        self._position: ChangelogPosition | None = None

    def has_reached(self, wanted: ChangelogPosition) -> bool:
        if wanted.first == wanted.end:
            return True
        if self._position and self._position.first > wanted.first:
            raise SnapshotError("the first records of the entity history have been deleted")
        return bool(self._position and self._position.end >= wanted.end)

    def apply(self, key: bytes, value: bytes) -> None:
        if key == IMPORT_KEY:
            return
        number, change = int(key), HISTORY_FORMAT.deserialize(value)
        if not (self.history and self._position and self._position.end == number):
            # The log has been trimmed meanwhile, and what is left holds the whole history.
            self.history = EntityHistory(self._spec or change.spec)
            self._position = ChangelogPosition(number)
        self.history.apply(change)
        self._position.end = number + 1
