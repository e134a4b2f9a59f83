"""A job's past: its events in the order of time, each with the label that the policy gives it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from iblds.core.model import TaskKind
from iblds.core.times import now
from iblds.core.values import Target, as_text, class_key
from iblds.entities.history import EntityHistory
from iblds.entities.spec import Events
from iblds.evaluation.backtest.matching import AT_EVENT_TIME, KnownLabel, LabelMatcher, Resolution
from iblds.evaluation.backtest.packing import FeaturePacker
from iblds.evaluation.spool import END_OF_TIME, SortedSpool
from iblds.features.targets import Classes, checked_target
from iblds.job.inference.leaks import LeakFinder
from iblds.job.policy import Gap, LabelPolicy
from iblds.limits import Limits
from iblds.lookups.join import LookupJoin
from iblds.serving.intervals import Estimate
from iblds.serving.job_interface import LearnedUntil, extended

NEVER = END_OF_TIME
_MAX_BATCH_EVENTS, _MAX_BATCH_VALUES = 4_096, 100_000
_FEATURES_PER_ENTITY = 12
_PARTS_PER_WAIT = 128


class PastEvent(msgspec.Struct, array_like=True, gc=False):
    """An event, as the backtest keeps it from when it is read until it is learned."""

    row: int
    """Its position in the source, from 0."""
    place: int
    """Its line or row number, for an error message."""
    id: Any
    stream: str | None
    x: dict[str, Any]
    key: int
    """The hash of its id."""
    time_ms: int
    weight: float = 1.0
    label: Any = None
    """Its final label, if the data reaches far enough to tell."""
    examples: int = 0
    """How many examples of its stream had been released when it was answered."""
    served: dict[str, Estimate] | None = None
    """With --interval or --quantiles: by learner, the answer that it was given."""
    is_refused: bool = False
    labelled_ms: int = 0
    """When it is learned."""
    is_report: bool = False
    """Marks a copy of the event with a provisional label: a reported one, or the default."""
    packed: bytes = b""
    """Its numeric entity features, which `x` lacks. See `FeaturePacker`."""
    propensity: float = 1.0


class EventBatch(NamedTuple):
    """Consecutive events, each with the time at which it is learned or the reason it never is."""

    times_ms: NDArray[np.int64]
    events: list[PastEvent]
    learned_ms: NDArray[np.int64]
    """When each event's example is released, or `NEVER`."""
    unlabelled: dict[int, str]
    """By row, why an event is not learned, such as `repeated` or `pending`."""
    reports: Sequence[PastEvent] = ()


class History:
    """Stores a backtest's events and labels on disk. They may be added in any order."""

    def __init__(
        self,
        policy: LabelPolicy[Target],
        task: TaskKind,
        limits: Limits,
        delay_ms: int = 0,
        entities: EntityHistory | None = None,
        lookups: LookupJoin | None = None,
        on_delay: Callable[[int, bool], None] | None = None,
    ) -> None:
        self._lookups, self._hidden = lookups, set[int]()
        self._entities, self._known_labels = entities, SortedSpool[KnownLabel](KnownLabel)
        self._task, self._limits, self._classes = task, limits, Classes(limits)
        self._policy = policy.with_labels_as(self.encode_label)
        self._matcher = LabelMatcher(
            self._policy,
            delay_ms,
            on_delay,
            lists_labels=bool(entities),
            lists_reports=task == "classification" and policy.waits_to_the_end,
        )
        self._events = SortedSpool[PastEvent](PastEvent)
        self._resolutions = SortedSpool[Resolution](Resolution)
        self.event_count = self._value_count = 0
        self.start_ms, self.last_event_ms = END_OF_TIME, AT_EVENT_TIME
        self.lost_labels: list[tuple[int, int]] = []
        """The spans of time in which labels are known to have been deleted."""
        self.known_gaps: list[Gap] = []
        """Gaps that the source tells of, beside those that are found in the labels."""
        self._holds = np.empty((0, 2), np.int64)
        """The first and last time of each span in which a doubtful silence lets no wait end."""
        self.class_counts: Counter[str] = Counter()
        self.leaks, self.packer = LeakFinder(), FeaturePacker()
        self._learned_until: LearnedUntil | None = None
        self._has_late_labels = False

    @property
    def counts(self) -> Counter[str]:
        """How many labels there were, and how many ids and labels were not as they should be."""
        return self._matcher.counts

    @property
    def gaps(self) -> Sequence[Gap]:
        return self._policy.gaps

    @property
    def policy(self) -> LabelPolicy[Target]:
        """The job's policy, with the gaps that were found."""
        return self._policy.with_labels_as(self._decode_label)

    @property
    def end_ms(self) -> int:
        """The time up to which the data reaches. A late or unmatched label does not extend it."""
        return max(self.last_event_ms, self._matcher.newest_label_ms)

    @property
    def learned_until(self) -> LearnedUntil | None:
        """How far the examples of the batches so far reach."""
        until = self._learned_until
        return until if self._has_late_labels or not until else LearnedUntil(until.event_ms)

    @property
    def batch_size(self) -> int:
        """How many events to hold in memory at a time, which is fewer where they are wide."""
        width = self._value_count // max(self.event_count, 1) + 1
        width += _FEATURES_PER_ENTITY * len(self._entities.spec.entities) if self._entities else 0
        width += self._lookups.width if self._lookups else 0
        return max(min(_MAX_BATCH_EVENTS, _MAX_BATCH_VALUES // width), 1)

    def encode_label(self, label: object) -> float:
        """Returns a class's code, or a number. Raises `InvalidInputError` for anything else."""
        target = checked_target(label, self._task, self._limits)
        if isinstance(target, float):
            return target
        if (code := self._classes.codes.get(class_key(target))) is None:
            self._classes.check_can_admit(target)
            code = self._classes.admit(target)
        return code

    def add_events(
        self,
        keys: Any,
        times_ms: Any,
        timestamps: Any,
        columns: tuple[Sequence[int], Sequence[Any], Sequence[str | None], list[dict[str, Any]]],
        weights: Sequence[float] | None = None,
    ) -> None:
        """`keys` are hashes of ids, and `columns` are places, ids, streams and features."""
        if count := len(keys):
            rows = range(self.event_count, self.event_count + count)
            streams = list(islice(columns[2], count))
            self._matcher.add_events(keys, times_ms, timestamps, rows.start, streams)
            hashes = np.asarray(keys).tolist() if self._entities else repeat(0)
            events = map(
                PastEvent,
                rows,
                *columns[:2],
                streams,
                columns[3],
                hashes,
                np.asarray(times_ms).tolist(),
                weights or repeat(1.0),
            )
            self._events.push(times_ms, list(events))
            self.event_count += count
            self._value_count += sum(map(len, columns[-1]))
            self.start_ms = min(self.start_ms, int(np.min(times_ms)))
            self.last_event_ms = max(self.last_event_ms, int(np.max(times_ms)))

    def add_labels(
        self, keys: Any, times_ms: Any, timestamps: Any, codes: Any, streams: Any
    ) -> None:
        self._matcher.add_labels(keys, times_ms, timestamps, codes, streams)

    def match(self) -> None:
        """Resolves each event's label. It is called once, after everything has been added."""
        if self._policy.waits_to_the_end:
            holds = self._matcher.find_gaps(self.lost_labels, self.known_gaps)
            self._holds = np.array(holds, np.int64).reshape(-1, 2)
            self._policy = self._matcher.policy
        by_code: Counter[float | None] = Counter()
        for batch in self._matcher.resolve():
            self._resolutions.push([resolution.event_ms for resolution in batch], batch)
            labels = self._matcher.take_known_labels()
            self._known_labels.push([label.time_ms for label in labels], labels)
            if self._task == "classification":
                by_code.update(resolution.label for resolution in batch)
        self._matcher.close()
        if self._task == "classification":
            by_code[self._policy.default] += self.event_count - by_code.total()
            del by_code[None]
            for code, count in by_code.items():
                self.class_counts[as_text(self._decode_label(code or 0))] += count

    def batches(self, size: int, boundaries: Sequence[int] = ()) -> Iterator[EventBatch]:
        """Yields the events in the order of time. No batch crosses one of the `boundaries`."""
        resolutions: dict[int, Resolution] = {}
        for boundary in (*boundaries, END_OF_TIME):
            while self._events and self._events.next_key < boundary:
                times, events = self._events.pop(boundary, size)
                if self._lookups:
                    for time_ms, event in zip(times, events, strict=True):
                        self._lookups.add(event.x, time_ms, event.id, event.stream)
                _, due = self._resolutions.pop(times[-1] + 1, END_OF_TIME)
                resolutions.update((resolution.row, resolution) for resolution in due)
                batch = self._labelled(np.array(times, np.int64), events, resolutions)
                for part in self._for_blocking(batch) if self._policy.is_blocking else [batch]:
                    if self._entities:
                        self._add_known_labels(self._entities, int(part.times_ms[-1]))
                        self._add_entity_features(self._entities, part)
                    yield part
        if self._entities:  # a saved model's history also has the labels after the last event
            self._add_known_labels(self._entities, self.end_ms + 1)

    def hide_labels_of(self, event: PastEvent) -> None:
        """Keeps the labels of a blocked event out of the entity history."""
        if self._entities:
            self._hidden.add(event.key)

    def close(self) -> None:
        for part in (self._matcher, self._events, self._resolutions, self._known_labels):
            part.close()

    def _add_entity_features(self, entities: EntityHistory, batch: EventBatch) -> None:
        events = _as_entity_events(batch)
        for rows, features in entities.count_events(events):
            features.add_categories_to(events.xs[rows])
            packed = self.packer.pack(features.names, features.numbers)
            for event, numbers in zip(batch.events[rows], packed, strict=True):
                event.packed = numbers
        by_row = {event.row: event.packed for event in batch.events} if batch.reports else {}
        for report in batch.reports:
            report.packed = by_row[report.row]

    def _add_known_labels(self, entities: EntityHistory, before_ms: int) -> None:
        while labels := self._known_labels.pop(before_ms, _MAX_BATCH_VALUES)[1]:
            if not (labels := [label for label in labels if label.key not in self._hidden]):
                continue
            times_ms, keys, streams, codes = zip(*labels, strict=True)
            entities.add_labels(keys, times_ms, list(map(self._decode_label, codes)), streams)

    def _labelled(
        self, times: NDArray[np.int64], events: list[PastEvent], resolutions: dict[int, Resolution]
    ) -> EventBatch:
        # What the policy makes of silence is the same for every event, but for its time.
        silence = self._policy.resolve(0, ())
        learned = times + silence[1] if silence else np.full(len(times), NEVER)
        labels = list(repeat(silence and self._decode_label(silence[0]), len(events)))
        unlabelled, reports = {}, []
        for index, event in enumerate(events) if resolutions else ():
            if event.row in resolutions:
                _, _, code, learned_ms, reason, reported = resolutions.pop(event.row)
                reports += [
                    replace(event, label=self._decode_label(c), labelled_ms=ms, is_report=True)
                    for ms, c in reported
                ]
                if code is None:
                    learned[index], unlabelled[event.row] = NEVER, reason
                else:
                    learned[index], labels[index] = learned_ms, self._decode_label(code)
        if self._policy.gaps:
            self._apply_gaps(times, events, learned, unlabelled)
        if len(self._holds):
            first, last = self._holds[self._holds[:, 0].searchsorted(learned, "left") - 1].T
            learned = np.where((first < learned) & (learned <= last), last + 1, learned)
        learned[learned > self.end_ms] = NEVER
        self._note_learned(times, learned)
        is_over = (times + self._policy.wait_ms <= self.end_ms) & (silence is None)
        for index in np.flatnonzero(learned == NEVER).tolist():
            labels[index] = None
            unlabelled.setdefault(events[index].row, "expired" if is_over[index] else "pending")
        for event, label, labelled_ms in zip(events, labels, learned.tolist(), strict=True):
            event.label, event.labelled_ms = label, labelled_ms
        self.leaks.add((event.x, event.label) for event in events)
        return EventBatch(times, events, learned, unlabelled, reports)

    def _for_blocking(self, batch: EventBatch) -> Iterator[EventBatch]:
        """Splits a batch so that each event is answered before the part in which it is learned.

        An event's provisional examples are held for a small share of its wait, so that the events
        of that span can form one part. All are held equally long. Hybrid grows a tree only when a
        label arrives, so a burst of provisional examples would make it skip trees.
        """
        times, events, learned, unlabelled, reports = batch
        release_ms, due_ms = times + (self._policy.wait_ms // _PARTS_PER_WAIT + 1), learned
        provisional: dict[int, list[PastEvent]] = {event.row: [] for event in events}
        if (default := self.policy.default) is not None and self._task == "classification":
            due_ms = np.minimum(learned, release_ms)
            for event, time_ms in zip(events, release_ms.tolist(), strict=True):
                if unlabelled.get(event.row) != "repeated":
                    first = replace(event, label=default, labelled_ms=time_ms, is_report=True)
                    provisional[event.row].append(first)
        indexes = {row: index for index, row in enumerate(provisional)}
        for report in reports:
            index = indexes[report.row]
            due_ms[index] = min(due_ms[index], report.labelled_ms)
            report.labelled_ms = max(report.labelled_ms, int(release_ms[index]))
            provisional[report.row].append(report)
        # For each event, the index of the first event that could know its label.
        first_knowing = times.searchsorted(np.maximum(due_ms, times), "right")
        start, ends = 0, np.minimum.accumulate(first_knowing[::-1])[::-1].tolist()
        while start < len(events):
            part = slice(start, ends[start])
            held = [copy for event in events[part] for copy in provisional[event.row]]
            yield EventBatch(times[part], events[part], learned[part], unlabelled, held)
            start = part.stop

    def _note_learned(self, times: NDArray[np.int64], learned: NDArray[np.int64]) -> None:
        # A time in the future is wrong, and would make a job skip events that are yet to come.
        if (counts := (learned != NEVER) & (times <= now())).any():
            times, learned = times[counts], learned[counts]
            self._has_late_labels |= bool((learned > times).any())
            self._learned_until = extended(
                self._learned_until, int(times.max()), int(learned.max())
            )

    def _apply_gaps(
        self,
        times: NDArray[np.int64],
        events: list[PastEvent],
        learned: NDArray[np.int64],
        unlabelled: dict[int, str],
    ) -> None:
        """Prolongs the waits that would end in a gap, and leaves out the events that it affects."""
        policy, is_affected = self._policy, np.zeros(len(times), bool)
        for gap in policy.gaps:
            last_ms = max(
                gap.resumed_ms or self.end_ms,
                gap.left_out[1] + policy.wait_ms if gap.left_out else 0,
            )
            is_affected |= (learned >= gap.noticed_ms) & (learned <= last_ms)
        for index in np.flatnonzero(is_affected).tolist():
            end_ms = policy.end_of_wait(event_ms := int(times[index]))
            if end_ms is None or policy.is_left_out(event_ms):
                end_ms, unlabelled[events[index].row] = NEVER, "incomplete"
            learned[index] = end_ms

    def _decode_label(self, code: float) -> Target:
        return code if self._task == "regression" else self._classes.labels[int(code)]


def _as_entity_events(batch: EventBatch) -> Events:
    xs, keys = [event.x for event in batch.events], [event.key for event in batch.events]
    streams = [event.stream for event in batch.events] if batch.events[0].stream else None
    return Events(xs, batch.times_ms, keys, streams)
