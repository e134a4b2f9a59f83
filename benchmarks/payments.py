"""Simulates a million payments, whose amounts say nothing about the risk of fraud."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.event_streams import DAY_MS

_COUNT, _DAYS, _WAVE_DAYS = 1_000_000, 150, 25
_CATEGORIES, _CHANNELS, _USUAL_DISTANCE = 12, ("web", "app", "store"), 7


class Payments(NamedTuple):
    """The columns on which a risk may depend."""

    day: NDArray[np.int64]
    category: NDArray[np.int64]
    channel: NDArray[np.int64]
    distance: NDArray[np.float64]
    account_days: NDArray[np.float64]
    is_abroad: NDArray[np.bool_]
    is_new_device: NDArray[np.bool_]


Risk = Callable[[Payments, np.random.Generator], NDArray[np.float64]]
"""A rule that gives each payment its probability of being fraud."""


def fixed_risk(intercept: float, payments: Payments, _: np.random.Generator) -> NDArray[np.float64]:
    """Five risk factors add to the log odds, and never change."""
    log_odds = intercept + 2.2 * payments.is_abroad + 2.6 * payments.is_new_device
    log_odds += 2.4 * (payments.account_days < 30)
    log_odds += 2.5 * ((payments.category < 2) & (payments.channel == 0))
    log_odds += 1.2 * np.log(payments.distance / _USUAL_DISTANCE).clip(0)
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def changing_risk(payments: Payments, random: np.random.Generator) -> NDArray[np.float64]:
    """Every 25 days, fraud moves to the near or the far payments of one category and channel."""
    category, channel, is_far = (
        random.integers(choices, size=_DAYS // _WAVE_DAYS)[payments.day // _WAVE_DAYS]
        for choices in (_CATEGORIES, len(_CHANNELS), 2)
    )
    is_targeted = (payments.category == category) & (payments.channel == channel)
    return np.asarray(0.001 + 0.6 * is_targeted * ((payments.distance > _USUAL_DISTANCE) == is_far))


def simulate_payments(risk: Risk, seed: int) -> pa.Table:
    """A fraud is reported after a median of four days, and an honest payment never."""
    random = np.random.default_rng(seed)
    category, channel = (random.integers(n, size=_COUNT) for n in (_CATEGORIES, len(_CHANNELS)))
    distance, age = random.lognormal(2, 1.2, _COUNT), random.exponential(400, _COUNT)
    is_abroad, is_new_device = random.random((2, _COUNT)) < [[0.1], [0.06]]
    draws = random.random(_COUNT)
    elapsed_ms = np.sort(random.integers(_DAYS * DAY_MS, size=_COUNT))
    delays_ms = (random.lognormal(np.log(4), 0.8, _COUNT).clip(0, 29) * DAY_MS).astype(np.int64)
    amounts = random.lognormal(3.5, 1.1, _COUNT).round(2)
    days = elapsed_ms // DAY_MS
    payments = Payments(days, category, channel, distance, age, is_abroad, is_new_device)
    is_fraud = draws < risk(payments, random)
    times = (20_000 * DAY_MS + elapsed_ms).astype("datetime64[ms]")
    return pa.table(
        {
            "id": np.arange(_COUNT),
            "time": times,
            "amount": amounts,
            "category": np.char.add("c", category.astype(str)),
            "channel": np.array(_CHANNELS)[channel],
            "distance": distance.round(1),
            "account_days": age.round(),
            "abroad": is_abroad,
            "new_device": is_new_device,
            "label_time": pa.array(times + delays_ms, mask=~is_fraud),
            "label": is_fraud.astype(int),
        }
    )
