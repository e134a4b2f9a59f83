"""Hybrid beside MOA's large classifiers. They are slow, so all get the start of each set."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.common import table
from benchmarks.peers import moa_answers, moa_class_path
from benchmarks.tables import DELAYS, HYBRID, LOG_LOSS, Peer, loss_of, rows_of

_ROWS = 10_000
_PEERS: dict[str, Peer] = {
    "MOA forest, 100 trees": partial(moa_answers, "meta.AdaptiveRandomForest"),
    "MOA SGBT": partial(moa_answers, "meta.StreamingGradientBoostedTrees"),
}


def run() -> Iterator[str]:
    moa_class_path()
    sets = [
        rows._replace(examples=rows.examples[:_ROWS], targets=rows.targets[:_ROWS])
        for rows in map(rows_of, LOG_LOSS)
    ]
    for delay, when in DELAYS.items():
        results = {"hybrid": [HYBRID(rows, delay) for rows in sets]}
        with ThreadPoolExecutor(2) as pool:
            for name, peer in _PEERS.items():
                results[name] = list(pool.map(peer, sets, [delay] * len(sets)))
        cells = ([name, *map(loss_of, sets, own)] for name, own in results.items())
        title = f"Log loss on the first {_ROWS:,} rows, labels {when}"
        yield table(title, ["learner", *LOG_LOSS], cells)
