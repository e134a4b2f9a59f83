"""Turns the counts of the joins into Prometheus metrics."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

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
