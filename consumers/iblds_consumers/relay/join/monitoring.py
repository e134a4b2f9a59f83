"""Turns the counts of the joins into Prometheus metrics and warnings."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from iblds.job.gap_reports import describe, remedy_for
from iblds_consumers.contract import ModelWarning
from iblds_consumers.relay.join.progress import JoinProgress

Counts = Mapping[str, int]

# For each metric: its help text, and the count behind each value of the label `outcome`.
_COUNTERS = {
    "events": (
        "Events whose wait has ended, or that repeated an id.",
        {
            "labelled": "labelled_examples",
            "default": "default_examples",
            "expired": "expired_events",
            "repeated": "repeated_events",
            "erased": "erased_events",
            "incomplete": "incomplete_events",
            "ambiguous": "ambiguous_events",
            "refused_label": "refused_label_events",
            "blocked": "blocked_events",
        },
    ),
    "labels": (
        "Labels that found their event.",
        {"joined": "joined_labels", "late": "late_labels", "repeated": "repeated_labels"},
    ),
}
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 5, 200


class RelayCollector(Collector):
    """Exports the counts of the joins to Prometheus.

    Each count is labelled with its pending partition, so it continues when the partition moves to
    another relay.
    """

    def __init__(self, counts: Callable[[], Mapping[int, Counts]]) -> None:
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        partitions = {str(number): Counter(counts) for number, counts in self._counts().items()}
        for name, (help_text, outcomes) in _COUNTERS.items():
            counter = CounterMetricFamily(
                f"iblds_relay_{name}", help_text, labels=["partition", "outcome"]
            )
            for partition, counts in partitions.items():
                for outcome, count_name in outcomes.items():
                    counter.add_metric([partition, outcome], counts[count_name])
            yield counter
        waiting, unmatched = (
            GaugeMetricFamily(f"iblds_relay_{name}", help_text, labels=["partition"])
            for name, help_text in (
                ("waiting_events", "Events that wait for a label, or for the end of their wait."),
                ("unmatched_labels", "Labels that have found no event so far."),
            )
        )
        for partition, counts in partitions.items():
            waiting.add_metric([partition], count_waiting(counts))
            unmatched.add_metric([partition], counts["unmatched_labels"])
        yield from (waiting, unmatched)


def count_outcomes(counts: Counter[str]) -> dict[str, int]:
    return {outcome: counts[name] for outcome, name in _COUNTERS["events"][1].items()}


def count_waiting(counts: Counter[str]) -> int:
    return counts["events"] - sum(count_outcomes(counts).values())


class JoinMonitor:
    """Warns of late, changed or unmatched labels, and of repeated event ids."""

    def __init__(self, *, has_default: bool) -> None:
        self._has_default = has_default
        self._recent: Counter[str] = Counter()

    def warnings(self, added: Counts) -> Iterator[ModelWarning]:
        """Takes the counts that the latest step has added, and yields warnings about them."""
        recent = self._recent
        recent.update(added)
        if late := added.get("late_labels"):
            yield ModelWarning(
                "late_labels",
                f"{late:,} label(s) came after their event's wait, and were not learned: "
                "if that is usual, raise --after",
            )
        if added.get("changed_labels") and not self._has_default:
            yield ModelWarning(
                "changed_labels",
                "an event got a second, different label, and only the first is learned: with "
                "--default-label and --after, the latest label is learned instead",
            )
        if added.get("labels") and _is_majority(recent["unmatched_labels"], recent["labels"]):
            yield ModelWarning(
                "unmatched_labels",
                f"most labels find no event ({recent['unmatched_labels']:,} of the last "
                f"{recent['labels']:,}): check that --id and --label-id hold the same id",
            )
        if added.get("events") and _is_majority(recent["repeated_events"], recent["events"]):
            yield ModelWarning(
                "repeated_events",
                "most events repeat an earlier id, and are not learned: check --id",
            )
        for whole, part in (("labels", "unmatched_labels"), ("events", "repeated_events")):
            if recent[whole] >= _MAX_SAMPLE_SIZE:
                recent[whole] = recent[part] = 0


def gap_warnings(joins: Iterable[JoinProgress]) -> Iterator[ModelWarning]:
    if gap := next(filter(None, (join.missing_labels for join in joins)), None):
        yield ModelWarning("missing_labels", f"{describe(gap)}: {remedy_for(gap)}")


def _is_majority(part: int, whole: int) -> bool:
    return whole >= _MIN_SAMPLE_SIZE and part > whole / 2
