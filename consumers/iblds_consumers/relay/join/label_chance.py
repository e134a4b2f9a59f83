"""Allows for the labels that blocking prevents, so that their absence opens no gap.

A job blocks the very events that would have got a label. So its labels may become many times rarer
at once, which is faster than the completeness monitor learns a rate. The served probabilities tell
how many labels the other events should still bring.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec

from iblds.core.values import label_key
from iblds.job.completeness import Arrivals, CompletenessMonitor

_RECENT_ANSWERS = 2_000


class _Decision(msgspec.Struct, gc=False):
    """The fields of a stored answer that tell whether its event may get a label."""

    proba: dict[str, float]
    blocked: bool = False


_decode = msgspec.json.Decoder(_Decision).decode


class LabelChance(msgspec.Struct, array_like=True):
    """The mean chance of a label among one partition's recent events. A blocked event has none."""

    answers: int = 0
    mean: float = 0
    first_blocked_ms: int | None = None

    def add(self, event_ms: int, answer: bytes, default_label: bytes) -> None:
        decision, chance = _decode(answer), 0.0
        if not decision.proba:
            return
        if not decision.blocked:
            chance = sum(p for y, p in decision.proba.items() if not _is_class(y, default_label))
        elif self.first_blocked_ms is None:
            self.first_blocked_ms = event_ms
        self.answers = min(self.answers + 1, _RECENT_ANSWERS)
        self.mean += (chance - self.mean) / self.answers


class Blocking(NamedTuple):
    """Since when a job has blocked events, and the chance of a label that its events have now."""

    since_ms: int
    chance: float

    @classmethod
    def of(cls, partitions: Collection[LabelChance]) -> Self | None:
        """Returns None if no event has been blocked."""
        starts = [part.first_blocked_ms for part in partitions if part.first_blocked_ms is not None]
        if not starts:
            return None
        labels = sum(part.mean * part.answers for part in partitions)
        return cls(min(starts), labels / sum(part.answers for part in partitions))


def advance_monitor(
    monitor: CompletenessMonitor,
    arrivals: Arrivals,
    wait_ms: int,
    until_ms: int,
    blocking: Blocking | None,
) -> None:
    """Advances the monitor, which expects fewer labels from the first blocked event on."""
    monitor.expected_events_per_label = 0
    if blocking:
        monitor.advance(arrivals, wait_ms, min(blocking.since_ms, until_ms))
        monitor.expected_events_per_label = arrivals.events_per_time / max(blocking.chance, 1e-12)
    monitor.advance(arrivals, wait_ms, until_ms)


@lru_cache(maxsize=1_024)
def _is_class(name: str, label: bytes) -> bool:
    return label_key(name) == label_key(msgspec.json.decode(label))
