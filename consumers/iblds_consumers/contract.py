"""Defines the interfaces between the runtime and a consumer's logic, which does no I/O."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from iblds.core.erasure import Erasure
from iblds.errors import InvalidInputError, NothingToLearnError
from iblds.serving.budget import Budget
from iblds.serving.decision import Decision
from iblds.serving.policy import new_budget
from iblds.wire.records import KafkaRecord
from iblds_consumers.forwarding import Forward
from iblds_consumers.model_version import LogPosition

# The id that a broker without topic ids reports, such as Redpanda up to 25.2.
UNKNOWN_TOPIC_ID = "A" * 22


def may_be_same_topic(one_id: str, other_id: str) -> bool:
    """Returns whether two topic ids are equal, or one of them is unknown."""
    return one_id == other_id or UNKNOWN_TOPIC_ID in (one_id, other_id)


class PartitionId(NamedTuple):
    """Identifies an input partition by topic id, which changes if the topic is recreated."""

    topic_id: str
    partition: int


class Rejection(NamedTuple):
    """A record that was not processed, and the reason."""

    record: KafkaRecord
    reason: str
    is_dead_letter: bool = True
    """Whether the record goes to the dead-letter queue.

    If not, the record is only counted as skipped, as a tombstone is, and `reason` is its kind.
    """

    @classmethod
    def of(cls, record: KafkaRecord, error: InvalidInputError) -> "Rejection":
        return cls(record, str(error), not isinstance(error, NothingToLearnError))


class ModelWarning(NamedTuple):
    """A warning that something is probably wrong, although every record is valid."""

    kind: str
    """One of a small set of words, used as a metric label."""
    text: str


Output: TypeAlias = bytes | Rejection | ModelWarning | Forward


class Reply(NamedTuple):
    """The encoded answer to one query, with any side effects that the runtime must carry out."""

    query: KafkaRecord
    answer: bytes
    waiting_query: bytes | None = None
    """For a query that awaits its label: a record to append to the stream's input partition."""
    refusal: str | None = None
    """Why the query was invalid, if it was. The query then goes to the dead-letter queue too."""
    warning: ModelWarning | None = None
    flag: str | None = None
    """If the answer flags an event: `flagged`, or in a job that blocks, `blocked` or `explored`."""


class QueryContext(NamedTuple):
    """What the runtime knows about one stream's queries."""

    warning: str | None = None
    is_history_learned: bool = True
    """Whether the stream's partition has been read past a relay's `EndOfHistory`."""
    is_shadow: bool = False
    budget_for: Callable[[Decision], Budget | None] = new_budget
    """Returns the stream's budget under a decision, if that has one."""
    position: LogPosition | None = None
    """The range of input records that the stream's model has learned, if there is a model."""


@dataclass(slots=True)
class JournalBuffer:
    """Collects a stream's changes since its last checkpoint, as parts that can be replayed."""

    bytes_left: int
    """Once this is used up, the next checkpoint stores a snapshot instead of the parts."""
    parts: list[bytes] = field(default_factory=list)

    @property
    def is_recording(self) -> bool:
        return self.bytes_left > 0

    def add(self, part: bytes) -> None:
        self.bytes_left -= len(part)
        self.parts.append(part)
        if self.bytes_left <= 0:
            self.force_snapshot()

    def force_snapshot(self) -> None:
        """Discards the parts and stops recording, which forces a snapshot."""
        self.bytes_left, self.parts = 0, []


class Processor(Protocol):
    """Holds and updates the state of one stream, which must depend on its records alone."""

    @property
    def is_empty(self) -> bool:
        """Whether the stream has no state worth storing."""

    def process(self, records: Sequence[KafkaRecord], changes: JournalBuffer) -> Iterable[Output]:
        """Yields values for the output topic, rejected records and warnings."""

    def to_bytes(self) -> bytes:
        """Returns a snapshot of the stream's full state."""


P = TypeVar("P", bound=Processor)
P_co = TypeVar("P_co", bound=Processor, covariant=True)
P_contra = TypeVar("P_contra", bound=Processor, contravariant=True)


class ProcessorSupplier(Protocol[P_co]):
    """Creates the `Processor` of each stream."""

    def open(
        self,
        stream: str,
        partition_id: PartitionId,
        saved: bytes | None,
        journal: Sequence[bytes] = (),
    ) -> P_co:
        """Creates a new processor, or restores one from a snapshot and the journal after it."""

    def on_delete(self, partition_id: PartitionId) -> list[Output]:
        """Returns the final outputs of a stream that is being deleted."""


class Eraser(Protocol):
    """Inspects and rewrites a consumer's records and stored state for rollbacks and erasures."""

    @property
    def limitation(self) -> str | None:
        """A message that says what an erasure cannot reach, or None if it reaches everything."""

    def survives_rollback(self, record: KafkaRecord) -> bool:
        """Returns whether the record is still applied when its offset is rolled back."""

    def mentions(self, erasure: Erasure, part: bytes) -> bool:
        """Returns whether a part of a stream's journal holds data that the erasure matches."""

    def erase(self, erasure: Erasure, state: bytes) -> bytes | None:
        """Returns the snapshot without the erased data, or None if the snapshot held none."""


class Responder(Protocol[P_contra]):
    """Answers queries from the state of a stream's processor."""

    def respond(
        self,
        processor: P_contra | None,
        queries: Sequence[KafkaRecord],
        context: QueryContext,
    ) -> Iterable[Reply | Rejection | bytes]:
        """Yields replies, skipped records, and values (bytes) for the output topic.

        `processor` is None for a stream that has no example yet.
        """

    def refuse(self, query: KafkaRecord, reason: str) -> Reply:
        """Returns a reply that carries an error in place of a prediction."""
