"""A worker's options, and the role that tells it which topics to read and write."""

from dataclasses import dataclass
from typing import NamedTuple

from iblds.kafka.topics import LEARNER
from iblds.settings import check_ranges, setting
from iblds.wire.messages import DEFAULT_MAX_KEY_BYTES


@dataclass(frozen=True)
class GroupSettings:
    """The options of every member of a consumer group, relays included."""

    session_timeout: float = setting(
        10.0,
        "Seconds until a silent worker loses its partitions, or an unfinished checkpoint fails.",
        minimum=1,
        maximum=3_600,
    )
    metrics_host: str = setting(
        "127.0.0.1", "The address on which to serve /metrics, /healthz and /readyz."
    )

    def __post_init__(self) -> None:
        check_ranges(self)


@dataclass(frozen=True)
class WorkerSettings(GroupSettings):
    """The options of learner and metrics workers: checkpoints, buffers and limits."""

    checkpoint_interval: float = setting(5.0, "Seconds between checkpoints.", minimum=0.01)
    checkpoint_bytes: int = setting(
        32_000_000,
        "Bytes of state after which a checkpoint leaves the remaining streams to the next one.",
        minimum=1,
    )
    buffer_bytes: int = setting(
        16_000_000,
        "Bytes to read ahead. Examples and queries each have a buffer of this size.",
        minimum=1_000_000,
        maximum=2 * 10**9,
    )
    memory_bytes: int = setting(
        350_000_000,
        "Limit on the estimated memory of all streams. Above it, idle streams move to disk.",
        minimum=1,
    )
    max_streams: int = setting(100_000, "Maximum number of streams on one worker.", minimum=1)
    max_key_bytes: int = setting(
        DEFAULT_MAX_KEY_BYTES, "Maximum length of a stream's key, in bytes.", minimum=1
    )


class ConsumerRole(NamedTuple):
    """Describes one consumer of a job: a learner, the metrics consumer or the relay.

    All workers of one role form a consumer group and share one changelog topic.
    """

    name: str
    input_topic: str
    output_topic: str | None = None
    label: str | None = None
    """The field of an input record that holds its label."""

    def command(self, action: str) -> str:
        """Returns the `iblds state` command line for this role, for use in a message."""
        name = "" if self.name == LEARNER else f" --name {self.name}"
        return f"`iblds state {action}{name}`"
