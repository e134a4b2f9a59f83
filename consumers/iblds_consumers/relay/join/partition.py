"""Joins the events and labels of one partition of the pending topic.

A step moves the join from one `JoinBounds` to the next. Each step is done in short rounds.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from operator import itemgetter

from iblds.job.entries import BLOCK_FORMAT, EVENT, LABEL, number_at, offset_of
from iblds.job.policy import LabelPolicy
from iblds_consumers.relay.join.arrivals import LabelArrivals
from iblds_consumers.relay.join.bounds import JoinBounds
from iblds_consumers.relay.join.erasures import ErasureFilter
from iblds_consumers.relay.join.matching import Matcher, OutgoingExample
from iblds_consumers.relay.join.progress import JoinProgress, count_lost
from iblds_consumers.relay.join.store import PendingStore

# New events wait for their queries while a round runs, so a round is kept short.
_IDS_PER_ROUND = 200
# Relays see each other's progress only at commits, so one may run this many ids ahead of another.
_MAX_LEAD_IDS = 2_000
_MIN_MARGIN_MS = 2 * 3_600_000


class Join:
    """Matches the events of one pending partition with their labels, and emits examples."""

    def __init__(
        self,
        store: PendingStore,
        progress: JoinProgress,
        policy: LabelPolicy[bytes],
        erasures: ErasureFilter,
        *,
        is_classification: bool = True,
    ) -> None:
        self._has_provisional_examples = policy.waits_to_the_end and is_classification
        self.store, self._policy, self._erasures = store, policy, erasures
        self.arrivals = LabelArrivals(store, policy)
        self.position = progress.log_start
        """The offset of the next block to load."""
        self.reset_to(progress)

    def reset_to(self, progress: JoinProgress) -> None:
        """Resumes from committed progress.

        The store is kept, as it holds only committed entries.
        """
        self.progress, self._counts = progress, Counter(progress.counts)
        progress.counts = self._counts
        if progress.wait_ms != self._policy.wait_ms:
            progress.wait_ms = self._policy.wait_ms
            progress.wait_changed_at = (progress.in_progress or progress.done).visible
        self._matcher: Matcher | None = None
        self._unread_repeats = 0
        self._upcoming: list[tuple[int, int]] = []
        """The event time and key of the next ids to settle."""

    @property
    def is_idle(self) -> bool:
        return self.progress.in_progress is None

    @property
    def needs_plan(self) -> bool:
        """Whether a step has begun, and `plan` has not been called for it yet."""
        return self._matcher is None and not self.is_idle

    @property
    def is_loaded(self) -> bool:
        """Whether the store holds every entry that the current or last step can see."""
        return number_at(self.position) >= (self.progress.in_progress or self.progress.done).visible

    @property
    def round_end_time(self) -> int | None:
        """The event time that a full round would reach, or None if fewer ids are left."""
        return (
            self._upcoming[_IDS_PER_ROUND - 1][0] if len(self._upcoming) >= _IDS_PER_ROUND else None
        )

    def load(self, offset: int, block: bytes) -> None:
        self.store.add(number_at(offset), BLOCK_FORMAT.deserialize(block))
        self.position = offset + 1

    def begin(self, bounds: JoinBounds, clock_ms: int) -> None:
        """Begins a step to `bounds`. The join must be idle, with all visible entries loaded."""
        done = self.progress.done
        self.progress.had_no_history |= not bounds.visible
        bounds = JoinBounds(*map(max, bounds, done))
        # Provisional examples start with the step that releases the history, because only that step
        # can tell which of the history's events still wait.
        if self._has_provisional_examples and (bounds.settled or self.progress.had_no_history):
            bounds = bounds._replace(announced=bounds.visible)
        if bounds != done:
            self.progress.in_progress, self.progress.clock_ms = bounds, clock_ms
            kinds = self.store.count_kinds(done.visible, bounds.visible)
            self._counts.update(events=kinds[EVENT], labels=kinds[LABEL])

    def plan(self) -> None:
        """Lists the ids that the current step has yet to settle."""
        progress = self.progress
        assert progress.in_progress
        self._unread_repeats = self.store.plan(
            progress.done,
            progress.in_progress,
            progress.done_up_to,
            is_blocking=self._policy.is_blocking,
        )
        self._matcher = Matcher(
            replace(self._policy, gaps=progress.gaps),
            progress.done,
            progress.in_progress,
            self._counts,
            self._erasures,
            progress.wait_changed_at,
            progress.label_chance,
            clock_ms=progress.clock_ms,
            is_history=not progress.is_past_history,
        )
        self._refill_upcoming()

    def advance(self, max_time: int | None) -> list[OutgoingExample]:
        """Settles one round of ids, up to the event time `max_time`, and returns their examples."""
        progress, matcher = self.progress, self._matcher
        if matcher is None or progress.in_progress is None:
            return []
        due = [
            item
            for item in self._upcoming[:_IDS_PER_ROUND]
            if max_time is None or item[0] <= max_time
        ]
        outgoing: list[OutgoingExample] = []
        if due:
            times, keys = zip(*due, strict=True)
            entries_by_id = self.store.rows_of(keys, progress.in_progress.visible, times)
            if self.store.has_streams:
                outgoing += chain.from_iterable(map(matcher.settle_streams, entries_by_id, times))
            else:
                outgoing += chain.from_iterable(map(matcher.settle, entries_by_id))
            progress.done_up_to = due[-1]
            del self._upcoming[: len(due)]
            self._refill_upcoming()
        if not self._upcoming:
            self._finish(progress.in_progress)
        return outgoing

    def advance_log_start(self) -> None:
        """Moves the log start past the entries that are no longer needed.

        The join must be idle. Call `delete_before` only after the new log start is committed.
        """
        wait_ms, progress = self._policy.wait_ms, self.progress
        margin = margin_ms(wait_ms)
        if self._policy.waits_to_the_end:
            # The guard reads the labels after the stored monitor's time again, with their events.
            margin = max(margin, progress.done.watermark + wait_ms - progress.monitor.until_ms)
        needed = self.store.first_needed(progress.done, wait_ms, margin)
        self.progress.log_start = max(self.progress.log_start, offset_of(needed))

    def delete_before(self, log_start: int) -> None:
        self.store.delete_before(number_at(log_start))

    def _refill_upcoming(self) -> None:
        self._upcoming += self.store.take_work(_MAX_LEAD_IDS - len(self._upcoming))
        self.progress.frontier = (
            self._upcoming[-1][0] if len(self._upcoming) == _MAX_LEAD_IDS else None
        )

    def _finish(self, bounds: JoinBounds) -> None:
        progress, counts = self.progress, self._counts
        progress.done, progress.in_progress, progress.done_up_to = bounds, None, None
        self._matcher = None
        matched = sum(
            counts[f"{kind}_labels"] for kind in ("joined", "late", "repeated", "undecided")
        )
        counts["unmatched_labels"] = max(counts["labels"] - matched, 0)
        counts["repeated_events"] += self._unread_repeats
        progress.recent = progress.recent.after(counts["labels"], count_lost(counts))


def margin_ms(wait_ms: int) -> int:
    """Returns how long an event is kept after its wait, so that a late label is recognized."""
    return max(wait_ms // 4, _MIN_MARGIN_MS)


def advance_together(
    joins: Iterable[Join], other_frontiers: Iterable[int | None]
) -> list[OutgoingExample]:
    """Runs one round of each join, and returns the examples in order of event time.

    No join runs past another's round, or past `other_frontiers`, which come from other relays.
    """
    joins = list(joins)
    frontiers = [*other_frontiers, *(join.round_end_time for join in joins)]
    max_time = min((time for time in frontiers if time is not None), default=None)
    return sorted(
        (example for join in joins for example in join.advance(max_time)), key=itemgetter(0)
    )
