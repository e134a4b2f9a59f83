"""CPU seconds of each learner, as JSON. With the public interface alone, for any release."""

import json
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from time import process_time
from typing import Any

from iblds import create_learner

# Examples for each, so that a run takes some tenths of a second.
ROWS = dict.fromkeys(("iblds", "blend", "window", "lwf", "twf"), 20_000)
ROWS |= {"knn": 8_000, "selftrain": 400}
_REPEATS = 3


def in_a_batch(spec: str, xs: list[Any], ys: list[Any]) -> None:
    create_learner(spec).test_then_train(xs, ys)


def one_at_a_time(spec: str, xs: list[Any], ys: list[Any]) -> None:
    learner = create_learner(spec)
    for x, y in zip(xs, ys, strict=True):
        learner.predict_one(x)
        learner.learn_one(x, y)


def _seconds(way: Callable[..., None], *arguments: object) -> float:
    started = process_time()
    way(*arguments)
    return process_time() - started


if __name__ == "__main__":
    xs, ys = pickle.loads(Path(sys.argv[1]).read_bytes())
    spec, count = sys.argv[2], ROWS[sys.argv[2]]
    one_at_a_time(spec, xs[:50], ys[:50])
    ways = (in_a_batch, one_at_a_time)
    times = [[_seconds(way, spec, xs[:count], ys[:count]) for _ in range(_REPEATS)] for way in ways]
    print(json.dumps(list(map(min, times))))
