"""Measures the library's speed: long windows, single examples, larger inputs and id columns."""

from collections.abc import Iterator

from river import neighbors

from benchmarks.common import REAL_SETS, evaluate_ours, real_set, table, uniform_rows, verdict
from benchmarks.peers import all_numeric, moa, one_at_a_time
from iblds.core.events import Example
from iblds.learners.preparation import warm_up
from iblds.learners.registry import create_learner


def run() -> Iterator[str]:
    headings = ["features", "ours", "MOA kNN", "times", "30 times"]
    yield table("A window of 5,000: examples per CPU second", headings, _long_windows())
    headings = [
        "first 5,000 rows of",
        "River k-NN",
        "IBL-DS",
        "times",
        "blend",
        "times",
        "25 times",
    ]
    yield table("`predict_one` and `learn_one`: examples per CPU second", headings, _on_dicts())
    headings = ["learner", "µs per example", "10 times the rows", "10 times the features"]
    yield table(
        "Growth from 20,000 rows of 10 features, as a multiple of the time", headings, _growth()
    )
    headings = ["learner", "8 numbers", "8 columns of 2,000 ids", "times"]
    yield table("Microseconds per example, by kind of column", headings, _ids())


def _long_windows() -> Iterator[list[object]]:
    for features in (2, 5, 15):
        rows = uniform_rows(20_000, features)
        our_rate, moa_rate = (
            evaluate_ours("window:size=5000,k=10", rows)["rate"],
            moa("lazy.kNN -w 5000", rows)["rate"],
        )
        yield [
            features,
            our_rate,
            moa_rate,
            our_rate / moa_rate,
            verdict(our_rate >= 30 * moa_rate),
        ]


def _on_dicts() -> Iterator[list[object]]:
    for name in REAL_SETS:
        rows = real_set(name)[:5_000]
        peer = one_at_a_time(neighbors.KNNClassifier(), all_numeric(rows))["rate"]
        rates = []
        for spec in ("iblds", "blend"):
            warm_up(spec)
            rates.append(one_at_a_time(create_learner(spec), rows)["rate"])
        cells = [cell for rate in rates for cell in (rate, rate / peer)]
        yield [name, peer, *cells, verdict(min(rates) >= 25 * peer)]


def _growth() -> Iterator[list[object]]:
    inputs = uniform_rows(20_000, 10), uniform_rows(200_000, 10), uniform_rows(20_000, 100)
    for spec in ("iblds", "blend"):
        base, longer, wider = (evaluate_ours(spec, rows)["learner_seconds"] for rows in inputs)
        yield [spec, base / 20_000 * 1e6, f"{longer / base:.1f}", f"{wider / base:.1f}"]


def _ids() -> Iterator[list[object]]:
    numbers = uniform_rows(30_000, 8)
    ids = [
        Example({n: f"{n}-{v * 2_000:.0f}" for n, v in example.x.items()}, example.y)
        for example in numbers
    ]
    for spec in ("blend", "hybrid"):
        numeric_us, ids_us = (1e6 / evaluate_ours(spec, rows)["rate"] for rows in (numbers, ids))
        yield [spec, numeric_us, ids_us, f"{ids_us / numeric_us:.1f}"]
