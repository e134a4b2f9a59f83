"""The progress that relays commit: one record for each partition that they read."""

from collections import Counter
from math import exp
from typing import NamedTuple

import msgspec

from iblds.job.completeness import CompletenessMonitor
from iblds.job.policy import Gap
from iblds.storage.formats import Format
from iblds_consumers.relay.join.bounds import NEVER, JoinBounds
from iblds_consumers.relay.join.label_chance import LabelChance
from iblds_consumers.relay.join.zones import Zones

_RECENT_LABELS = 200


class SourceProgress(msgspec.Struct):
    """How far a relay has read one partition of events, labels or answers."""

    topic_id: str
    position: int
    """All records before this offset have been written to the pending topic."""
    history_end: int
    """The partition's end offset when a relay first read it."""
    started: int
    """The start time, in milliseconds, of the relay that first read the partition."""
    newest: int = NEVER
    """The latest time among the partition's events or labels."""
    lag_ms: int = 0
    """How far the time of the newest live event was behind its record's timestamp."""
    lost: list[tuple[int, int]] = []
    """The latest spans of time in which labels were deleted before they were read."""
    zones: Zones = {}
    timed_stamp: int = NEVER
    """The record timestamp of the newest event that has a time of its own."""


class JobIdentity(msgspec.Struct, frozen=True):
    """The properties of a job that must not change while events wait for labels."""

    events_topic: str
    has_default: bool
    pending_id: str
    pending_partitions: int
    options: dict[str, str] = {}
    """The result of `identity_of`. Progress of version 1 has none."""

    @property
    def known_options(self) -> dict[str, str]:
        return {"events_topic": self.events_topic} | self.options


class RecentLabels(NamedTuple):
    """Fading counts of a partition's last labels, and of those that were late or unmatched."""

    labels: float = 0
    lost: float = 0
    labels_total: int = 0
    lost_total: int = 0

    def after(self, labels_total: int, lost_total: int) -> "RecentLabels":
        """Returns the counts once the totals have risen to these values."""
        added = labels_total - self.labels_total
        decay = exp(-added / _RECENT_LABELS)
        weight = (1 - decay) * _RECENT_LABELS / added if added else 1
        lost = max(self.lost * decay + weight * (lost_total - self.lost_total), 0)
        return RecentLabels(self.labels * decay + weight * added, lost, labels_total, lost_total)


def count_lost(counts: Counter[str]) -> int:
    return counts["late_labels"] + counts["unmatched_labels"]


class JoinProgress(msgspec.Struct):
    """How far the join of one partition of the pending topic has come."""

    job: JobIdentity
    log_start: int = msgspec.field(default=0, name="first")
    """Entries before this offset are no longer needed, and may be deleted."""
    done: JoinBounds = JoinBounds()
    """The bounds that the last finished step reached."""
    in_progress: JoinBounds | None = msgspec.field(default=None, name="doing")
    """The bounds that the current step will reach, or None between steps."""
    done_up_to: tuple[int, int] | None = None
    """The event time and key of the last id that the current step has settled."""
    frontier: int | None = None
    """An event time a little ahead in the current step. Other relays do not run past it."""
    counts: dict[str, int] = {}
    erasure_offset: int = msgspec.field(default=0, name="heeded")
    """The join has applied all erasures before this offset of the relays' state topic."""
    recent: RecentLabels = RecentLabels()
    wait_ms: int | None = None
    wait_changed_at: int = 0
    """Events numbered below this waited under another --after, and keep every label they have."""
    gaps: list[Gap] = []
    """The gaps in the labels that apply to the current step."""
    clock_ms: int = NEVER
    """The time that the events had reached when the current step began."""
    missing_labels: Gap | None = None
    """The open gap, for `iblds status`."""
    held_ms: int = 0
    """The wall-clock time at which a gap was last seen open."""
    monitor: CompletenessMonitor = msgspec.field(default_factory=CompletenessMonitor)
    monitored_partitions: int = 0
    """How many partitions' labels the monitor has read."""
    accepted_ms: int = 0
    """The time of the last `iblds accept-silence` that the join has applied."""
    had_no_history: bool = False
    """Whether the partition was empty when all of the user's topics had been read."""
    history_end_partitions: int = 0
    """How many examples partitions have an `EndOfHistory`. The join of partition 0 writes them."""
    label_chance: LabelChance = msgspec.field(default_factory=LabelChance)

    @property
    def is_past_history(self) -> bool:
        """Whether the job's history has been released, which the first step with examples does."""
        done = self.done
        return self.had_no_history or bool(done.settled if self.job.has_default else done.visible)


SOURCE_FORMAT = Format("relay's position", b"rsrc", SourceProgress)
JOIN_FORMAT = Format("join's position", b"rjoi", JoinProgress)
