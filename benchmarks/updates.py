"""Measures hybrid's longest single update, for which a query may have to wait, and its size."""

from collections.abc import Iterator
from time import thread_time

import numpy as np

from benchmarks.common import table, verdict
from iblds.core.events import Example, ProvisionalExample
from iblds.learners.preparation import warm_up
from iblds.learners.registry import create_learner

_EVENTS, _WAIT, _REPORT_DELAY = 200_000, 20_000, 2_000
_LAST_FEATURE_FROM = 170_000
_MILLISECONDS_MAX, _MEGABYTES_MAX = 20, 50
# Each has its numbers of features and of classes, and whether its labels are provisional at first.
_STREAMS = {
    "two classes": (60, 2, False),
    "two classes, learned early": (60, 2, True),
    "ten classes": (60, 10, False),
    "40 classes": (60, 40, False),
    "two classes, wide": (200, 2, False),
}


def run() -> Iterator[str]:
    warm_up("hybrid")
    headings = ["stream", "features", "longest update, ms", "model, MB"]
    targets = [f"at most {_MILLISECONDS_MAX} ms", f"under {_MEGABYTES_MAX} MB"]
    rows = [[name, stream[0], *_measure(*stream)] for name, stream in _STREAMS.items()]
    yield table("Hybrid's updates", [*headings, *targets], rows)


def _measure(features: int, classes: int, is_early: bool) -> list[object]:
    learner, longest = create_learner("hybrid"), 0.0
    for example in _log(features, classes, is_early):
        started, batch = thread_time(), learner.new_batch()
        if isinstance(example, Example):
            batch.add_example(example, _WAIT * is_early)
        else:
            batch.add_provisional(example)
        batch.run()
        longest = max(longest, thread_time() - started)
    milliseconds, megabytes = 1e3 * longest, len(learner.to_bytes()) / 1e6
    checks = milliseconds <= _MILLISECONDS_MAX, megabytes < _MEGABYTES_MAX
    return [milliseconds, megabytes, *map(verdict, checks)]


def _log(features: int, classes: int, is_early: bool) -> Iterator[Example | ProvisionalExample]:
    """An event's id and time are its number."""
    names = [f"f{index}" for index in range(features)]
    values = np.random.default_rng(0).random((_EVENTS, features), np.float32)
    scores = values[:, 0] * values[:, 1]
    labels = (scores > 0.8 if is_early else scores * classes).astype(int).tolist()

    def x(number: int) -> dict[str, float]:
        """The last feature comes only when the long-term sample is full."""
        count = features - (number < _LAST_FEATURE_FROM)
        return dict(zip(names, values[number, :count].tolist(), strict=False))

    for now in range(_EVENTS):
        if is_early:
            yield ProvisionalExample(x(now), 0, now, now)
            if (reported := now - _REPORT_DELAY) >= 0 and labels[reported]:
                yield ProvisionalExample(x(reported), 1, reported, reported, now)
        if (due := now - _WAIT * is_early) >= 0:
            yield Example(x(due), labels[due], due, time_ms=due, labelled_ms=now)
