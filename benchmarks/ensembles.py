"""Hybrid beside MOA's large ensembles. They are slow, so all get the start of each set."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np

from benchmarks.common import table
from benchmarks.peers import moa_answers, moa_class_path
from benchmarks.tables import DELAYS, HYBRID, LOG_LOSS, RMSE, loss_of, rows_of, shown

_ROWS = 5_000
_MEASURES = {
    "Log loss": (
        LOG_LOSS,
        {
            "MOA forest, 100 trees": "meta.AdaptiveRandomForest",
            "MOA SGBT": "meta.StreamingGradientBoostedTrees",
        },
    ),
    "RMSE": (RMSE, {"MOA SGBR": "meta.StreamingGradientBoostedRegression"}),
}


def run() -> Iterator[str]:
    moa_class_path()
    for (measure, (names, peers)), (delay, when) in product(_MEASURES.items(), DELAYS.items()):
        sets = [
            rows._replace(examples=rows.examples[:_ROWS], targets=rows.targets[:_ROWS])
            for rows in map(rows_of, names)
        ]
        results = {"hybrid": [HYBRID(rows, delay) for rows in sets]}
        with ThreadPoolExecutor(2) as pool:
            for name, peer in peers.items():
                results[name] = list(pool.map(partial(moa_answers, peer, delay=delay), sets))
        cells: list[list[object]] = [
            [name, *map(shown, map(loss_of, sets, own))] for name, own in results.items()
        ]
        for name in peers:
            missed = [int(np.isnan(own.answers[delay + 1 :, 0]).sum()) for own in results[name]]
            cells += [[f"rows that {name} left unanswered", *missed]] * any(missed)
        title = f"{measure} on the first {_ROWS:,} rows, labels {when}"
        yield table(title, ["learner", *names], cells)
