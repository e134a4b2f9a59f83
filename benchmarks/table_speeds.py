"""Hybrid's speed on the business tables, beside refitted LightGBM and Vowpal Wabbit."""

from collections.abc import Iterator
from statistics import geometric_mean, median

from benchmarks import retraining
from benchmarks.common import table, verdict
from benchmarks.retraining import Rows
from benchmarks.tables import HYBRID, LOG_LOSS, RMSE, Peer, rows_of

_TURNS, _ENOUGH_SECONDS = 9, 3


def run() -> Iterator[str]:
    yield table(
        "Rows per CPU second", ["set", "hybrid", "LightGBM", "Vowpal Wabbit", ""], _speeds()
    )


def _speeds() -> Iterator[list[object]]:
    against_vowpal = []
    for name in [*LOG_LOSS, *RMSE]:
        if rows_of(name).classes <= 2:
            own, refitted, vowpal = _rates_in_turns(rows_of(name))
            against_vowpal.append(own / vowpal)
            yield [
                name,
                own,
                refitted,
                vowpal,
                f"{own / refitted:.1f} times LightGBM: {verdict(own >= 4 * refitted)}",
            ]
    mean = geometric_mean(against_vowpal)
    yield ["geometric mean", "", "", "", f"{mean:.2f} times Vowpal Wabbit: {verdict(mean >= 1)}"]


def _rates_in_turns(rows: Rows) -> list[float]:
    """The machine's speed wanders, so each figure is the median of several short runs."""
    peers = HYBRID, retraining.lightgbm, retraining.vowpal_wabbit
    seconds: dict[Peer, list[float]] = {peer: [] for peer in peers}
    for _ in range(_TURNS):
        for peer, own in seconds.items():
            if sum(own) < _ENOUGH_SECONDS:
                own.append(peer(rows, 0).seconds)
    return [len(rows.targets) / median(own) for own in seconds.values()]
