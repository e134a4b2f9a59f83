"""Payments whose fraud only the history of their terminal reveals."""

import numpy as np
import pandas as pd

OPTIONS = {"time": "time", "label_on_arrival": 1, "default_label": 0, "after": "5d"}


def payments(count=12_000, days=60, end="2025-06-01"):
    """Returns frames of payments and of chargebacks. Every three days, another terminal is bad."""
    random = np.random.default_rng(0)
    hours, terminals = np.sort(random.integers(0, 24 * days, count)), random.integers(0, 40, count)
    events = pd.DataFrame(
        {
            "id": [f"p{number}" for number in range(count)],
            "time": pd.Timestamp(end).floor("h") + pd.to_timedelta(hours - 24 * days, "h"),
            "card": [f"c{number}" for number in random.integers(0, 300, count)],
            "terminal": [f"t{number}" for number in terminals],
            "amount": random.lognormal(3, 1, count).round(2),
        }
    )
    chargebacks = events.loc[terminals == hours // 72, ["id", "time"]]
    chargebacks["time"] += pd.to_timedelta(random.integers(0, 6, len(chargebacks)), "h")
    return events, chargebacks[chargebacks["time"] <= events["time"].max()]


class Recorder:
    """A user's model that keeps the features that it is given."""

    def __init__(self):
        self.queries, self.examples = [], []

    def learn_one(self, x, y):
        self.examples.append(dict(x))

    def predict_one(self, x):
        self.queries.append(dict(x))
        return 0
