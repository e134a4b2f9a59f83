"""Matches labels with events by id, on disk, and lets the label policy resolve each event."""

import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from math import isnan, nan
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.entities.spec import ANY_STREAM, stream_key
from iblds.job.completeness import NO_EVENT, Arrivals, CompletenessMonitor
from iblds.job.entries import EVENT, LABEL
from iblds.job.policy import Gap, LabelPolicy, TimedLabel, label_time
from iblds.job.streams import split_by_stream

# In place of the time of a label that has none. It is then taken to be its event's time.
AT_EVENT_TIME = -(2**63)
# In place of the code of a label that was refused.
REFUSED = nan
# Ids are spread over this many files by their hash, and one file at a time is sorted in memory.
_PARTITIONS = 64
_ENTRY = np.dtype(
    [(name, "<i8") for name in ("key", "time", "timestamp", "number", "stream")]
    + [("label", "<f8"), ("kind", "i1")]
)
_RESOLUTIONS_AT_ONCE = 4_096
# Past this many events, the flow of labels is judged on a sample of the ids.
_MAX_MONITORED_EVENTS = 4_000_000


class Resolution(NamedTuple):
    """The result of joining an event with its labels: which label is learned, and when.

    Only an event that has labels, or that repeats an id, gets one.
    """

    event_ms: int
    row: int
    label: float | None
    """The code of a class, or a number."""
    learned_ms: int
    reason: str = ""
    """Why the event is not learned, if it has no label."""
    reports: tuple[tuple[int, float], ...] = ()
    """With a default label, the time and the code of each other label that came in time."""


class KnownLabel(NamedTuple):
    """A label, with the time at which it became known."""

    time_ms: int
    key: int
    stream: int
    label: float


class LabelMatcher:
    """Collects the ids and times of all events and labels, and then resolves them id by id.

    As in the relay, the first event of an id to arrive is the one that is learned.
    """

    def __init__(
        self,
        policy: LabelPolicy[float],
        delay_ms: int,
        on_delay: Callable[[int, bool], None] | None,
        *,
        lists_labels: bool,
        lists_reports: bool,
    ) -> None:
        """Every label becomes known `delay_ms` after its own time.

        `on_delay` gets the delay of each event's first label, and whether that came in time.
        """
        self._on_delay, self._lists_reports = on_delay, lists_reports
        self._known_labels: list[KnownLabel] | None = [] if lists_labels else None
        self.policy, self._delay_ms = policy, delay_ms
        self._stack = ExitStack()
        self._files = [
            self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for _ in range(_PARTITIONS)
        ]
        self.counts: Counter[str] = Counter()
        self.newest_label_ms = AT_EVENT_TIME
        """The time of the latest label that came in time for its event."""

    def add_events(
        self, keys: Any, times: Any, timestamps: Any, first_row: int, streams: Any
    ) -> None:
        self._add(EVENT, keys, times, timestamps, first_row, 0.0, streams)
        self.counts["events"] += len(keys)

    def add_labels(self, keys: Any, times: Any, timestamps: Any, labels: Any, streams: Any) -> None:
        self._add(LABEL, keys, times, timestamps, self.counts["labels"], labels, streams)
        self.counts["labels"] += len(keys)

    def find_gaps(self, lost: list[tuple[int, int]], known: list[Gap]) -> list[tuple[int, int]]:
        """Gives the policy the spans in which the labels are incomplete.

        Returns the spans in which a doubtful silence lets no wait end, in the order of time.
        """
        sampled = max(_PARTITIONS * _MAX_MONITORED_EVENTS // max(self.counts["events"], 1), 1)
        files, event_times, pairs = self._files[:sampled], array("q"), array("q")
        for file in files:
            entries = _entries_in(file)
            event_times.frombytes(entries["time"][entries["kind"] == EVENT].tobytes())
            for group, _ in self._groups(entries):
                pairs.extend(self._arrivals_of(group))
        events = np.frombuffer(event_times, np.int64)
        label_ms, label_event_ms = np.frombuffer(pairs, np.int64).reshape(-1, 2).T
        arrivals = Arrivals(events, _PARTITIONS / len(files), label_ms, label_event_ms)
        until_ms = max(events.max(initial=NO_EVENT), label_ms.max(initial=NO_EVENT))
        monitor = CompletenessMonitor()
        holds = monitor.advance(arrivals, self.policy.wait_ms, int(until_ms))
        gaps = known + monitor.gaps_for_lost(lost, self.policy.wait_ms)
        for gap in monitor.gaps:  # a gap also applies to the waits that were held when it was found
            held_ms, _ = holds.get(gap.start_ms, (gap.noticed_ms, 0))
            gaps.append(gap._replace(noticed_ms=min(held_ms, gap.noticed_ms)))
        self.policy = replace(self.policy, gaps=gaps)
        return list(holds.values())

    def resolve(self) -> Iterator[list[Resolution]]:
        """Yields batches of resolutions. An event with no label in time and a new id gets none."""
        batch: list[Resolution] = []
        for file in self._files:
            for entries, is_ambiguous in self._groups(_entries_in(file)):
                batch += self._resolve_id(entries, is_ambiguous)
                if len(batch) >= _RESOLUTIONS_AT_ONCE:
                    yield batch
                    batch = []
        yield batch

    def take_known_labels(self) -> list[KnownLabel]:
        """Returns the labels of the ids resolved since the last call, if it lists them."""
        if self._known_labels is None:
            return []
        labels, self._known_labels = self._known_labels, []
        return labels

    def close(self) -> None:
        self._stack.close()

    def _add(
        self,
        kind: int,
        keys: Any,
        times: Any,
        timestamps: Any,
        first_number: int,
        labels: Any,
        streams: Any,
    ) -> None:
        entries = np.empty(len(keys), _ENTRY)
        entries["key"], entries["time"], entries["timestamp"] = keys, times, timestamps
        entries["number"] = np.arange(first_number, first_number + len(keys))
        entries["label"], entries["kind"], entries["stream"] = labels, kind, 0
        if any(streams):
            entries["stream"] = [stream_key(name) if name else 0 for name in streams]
        partitions = (entries["key"] % _PARTITIONS).astype(np.int8)
        ends = np.bincount(partitions, minlength=_PARTITIONS).cumsum().tolist()
        data = memoryview(entries.take(partitions.argsort(kind="stable")).tobytes())
        for file, start, end in zip(self._files, [0, *ends], ends, strict=False):
            file.write(data[start * _ENTRY.itemsize : end * _ENTRY.itemsize])

    def _groups(self, entries: NDArray[np.void]) -> Iterator[tuple[list[tuple[Any, ...]], bool]]:
        """Yields the entries of each id and stream, and whether their label is ambiguous.

        An event that has no label and no repeat is skipped.
        """
        keys = np.sort(entries["key"])
        shared = np.isin(entries["key"], keys[1:][keys[1:] == keys[:-1]])
        entries = entries[shared | (entries["kind"] == LABEL)]
        entries = entries[np.lexsort([entries[n] for n in ("number", "timestamp", "kind", "key")])]
        starts = [0, *(np.flatnonzero(np.diff(entries["key"])) + 1).tolist(), len(entries)]
        for start, end in zip(starts, starts[1:] if len(entries) else (), strict=False):
            rows = entries[start:end].tolist()
            *_, first_stream, _, first_kind = rows[0]
            if first_kind == EVENT and not first_stream:
                yield rows, False
                continue
            # A label with no time came no sooner than the last of its possible events.
            latest = max(row[1] for row in rows)
            headers = [
                (kind, stream, *((latest, latest) if time == AT_EVENT_TIME else (time, stamp)))
                for _, time, stamp, _, stream, _, kind in rows
            ]
            for indexes, is_ambiguous in split_by_stream(headers, self.policy):
                yield [rows[index] for index in indexes], is_ambiguous

    def _arrivals_of(self, entries: list[tuple[Any, ...]]) -> Iterator[int]:
        """Yields the time of each label of one id, each followed by the time of its event."""
        _, event_ms, event_timestamp, *_, first_kind = entries[0]
        for _, time_ms, timestamp, _, _, label, kind in entries:
            if kind == EVENT or label == self.policy.default or isnan(label):
                continue
            if first_kind == EVENT:
                time_ms = self._known_at(event_ms, event_timestamp, time_ms, timestamp)[1]
                yield from (max(time_ms, event_ms), event_ms)
            # A label that comes before its event is unmatched until then.
            if time_ms != AT_EVENT_TIME and (first_kind == LABEL or time_ms < event_ms):
                yield from (time_ms + self._delay_ms * (first_kind == LABEL), NO_EVENT)

    def _known_at(
        self, event_ms: int, event_timestamp: int, time_ms: int, timestamp: int
    ) -> tuple[int, int]:
        """Returns when a label becomes known, by its own clock and by that of its event."""
        if time_ms == AT_EVENT_TIME:
            return event_ms + self._delay_ms, event_ms + self._delay_ms
        by_event = label_time(event_ms, event_timestamp, time_ms, timestamp)
        return time_ms + self._delay_ms, by_event + self._delay_ms

    def _resolve_id(
        self, entries: list[tuple[Any, ...]], is_ambiguous: bool
    ) -> Iterator[Resolution]:
        counts, policy = self.counts, self.policy
        _, event_ms, event_timestamp, row, *_, kind = entries[0]
        if kind == LABEL:
            counts["unmatched_labels"] += len(entries)
            if self._known_labels is not None:  # a live job's history gets these too
                self._known_labels += [
                    KnownLabel(time_ms + self._delay_ms, key, stream or ANY_STREAM, label)
                    for key, time_ms, _, _, stream, label, _ in entries
                    if time_ms != AT_EVENT_TIME and not isnan(label)
                ]
            return
        in_time: list[TimedLabel[float]] = []
        is_last_refused, delays = False, []
        for key, time_ms, timestamp, number, stream, label, kind in entries[1:]:
            if kind == EVENT:
                counts["repeated_ids"] += 1
                yield Resolution(time_ms, number, None, 0, "repeated")
                continue
            time_ms, by_event_ms = self._known_at(event_ms, event_timestamp, time_ms, timestamp)
            if isnan(label):
                is_last_refused |= policy.is_in_time(event_ms, by_event_ms)
                continue
            if self._known_labels is not None:
                self._known_labels.append(KnownLabel(time_ms, key, stream or ANY_STREAM, label))
            if self._on_delay and label != policy.default:
                delays.append(by_event_ms - event_ms)
            if policy.is_in_time(event_ms, by_event_ms):
                counts["early_labels"] += time_ms < event_ms
                counts["repeated_labels"] += bool(in_time)
                in_time.append((time_ms, number, label))
                is_last_refused = False
                self.newest_label_ms = max(self.newest_label_ms, time_ms)
            else:
                counts["late_labels"] += 1
        if self._on_delay and delays:
            self._on_delay(min(delays), policy.is_in_time(event_ms, event_ms + min(delays)))
        reports = tuple(
            (max(time_ms, event_ms), label)
            for time_ms, _, label in (in_time if self._lists_reports else ())
            if label != policy.default
        )
        if is_last_refused and policy.waits_to_the_end:
            yield Resolution(event_ms, row, None, 0, "refused_label", reports)
        elif in_time and (resolved := policy.resolve(event_ms, in_time)):
            yield Resolution(event_ms, row, *resolved, reports=reports)
        elif is_ambiguous:
            yield Resolution(event_ms, row, None, 0, "ambiguous")


def _entries_in(file: IO[bytes]) -> NDArray[np.void]:
    file.seek(0)
    return np.frombuffer(file.read(), _ENTRY)
