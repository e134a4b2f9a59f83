"""Estimates from the sample how long labels take, and so which share has arrived at each age.

The delays that have been seen are too short, since the young events' long ones are still to come.
The estimator of Lynden-Bell (1971), a Kaplan-Meier estimator in reverse time, corrects for that.
"""

import numpy as np

from iblds.learners.hybrid.memory.arrays import REPORTED
from iblds.search.arrays import Floats, Ints, Records
from iblds.search.compiling import inlined

# Ages are binned by the leading bits of their floating-point form, with 16 bins to an octave.
_SHIFT, _FIRST_BIN, AGE_BINS = 19, 127 << 4, 40 << 4
_AGES_MS = ((np.arange(AGE_BINS, dtype=np.int32) + _FIRST_BIN << _SHIFT) + 2 ** (_SHIFT - 1)).view(
    np.float32
)
_MIN_DELAYS, _ENOUGH_DELAYS, _MAX_DELAYS = 30, 500, 4_000
_MIN_RECENT_REPORTS = 30


@inlined
def age_bin(age_ms: int) -> int:
    bits = int(np.float32(max(age_ms, 1)).view(np.int32))
    return min((bits >> _SHIFT) - _FIRST_BIN, AGE_BINS - 1)


def reported_shares(rows: Records, since_ms: int, clock_ms: int) -> Floats:
    """Returns the share of the reported labels that has arrived, by the bin of an event's age.

    Events before `since_ms` had no provisional examples, so their delay is only their whole wait.
    """
    is_measured = (rows["delay_ms"] >= 0) & (rows["time_ms"] >= since_ms)
    return _arrived_shares(rows, np.flatnonzero(is_measured), clock_ms)


def class_balance(rows: Records, classes: int, clock_ms: int) -> Floats:
    """Returns weights by class and age bin that undo the lead of the classes that are known sooner.

    Each class is weighted down to the share of the slowest class that has arrived at that age.
    """
    rows = rows[:: len(rows) // (classes * _MAX_DELAYS) + 1]
    shares, has_delay = np.ones((classes, AGE_BINS), np.float32), rows["delay_ms"] >= 0
    is_measured = np.zeros(classes, bool)
    for label in range(classes):
        if len(chosen := np.flatnonzero(has_delay & (rows["target"] == label))) >= _MIN_DELAYS:
            shares[label], is_measured[label] = _arrived_shares(rows, chosen, clock_ms), True
    slowest = shares.min(axis=0)
    balance = (slowest + np.float32(1e-6)) / (shares + np.float32(1e-6))
    return np.asarray(np.where(is_measured[:, None], balance, slowest))


def recent_span(rows: Records, shares: Floats, clock_ms: int) -> tuple[float, int]:
    """Returns the mean life of a row's weight in the recent trees, and the reports within it.

    It is the shortest span with enough reports to learn from, and at least half the median delay.
    """
    ages_ms = np.sort(clock_ms - rows["time_ms"][rows["status"] == REPORTED])
    span_ms = float(_AGES_MS[min(int(shares.searchsorted(0.5)), AGE_BINS - 1)]) / 2
    if len(ages_ms) >= _MIN_RECENT_REPORTS:
        span_ms = max(span_ms, float(ages_ms[_MIN_RECENT_REPORTS - 1]))
    elif len(rows):
        span_ms = max(span_ms, float(clock_ms - rows["time_ms"][-_MIN_RECENT_REPORTS:].min()))
    return span_ms, int(ages_ms.searchsorted(span_ms))


def _arrived_shares(rows: Records, chosen: Ints, clock_ms: int) -> Floats:
    if not len(chosen):
        return np.zeros(AGE_BINS, np.float32)
    delays, ages = rows["delay_ms"][chosen], (clock_ms - rows["time_ms"][chosen]).astype(np.float32)
    # Delays may change, so events that are far older than the longest delay are left out.
    if (is_young := ages <= 3 * delays.max()).sum() >= _ENOUGH_DELAYS:
        delays, ages = delays[is_young], ages[is_young]
    step = len(delays) // _MAX_DELAYS + 1
    delays, ages = np.sort(delays[::step]), np.sort(ages[::step])
    at_risk = np.arange(len(delays)) - ages.searchsorted(delays) + 1.0
    # A delay that is alone at risk would otherwise rule out all shorter ones.
    factors = 1 - 1 / np.maximum(at_risk, 2)
    factors[0] = 0
    up_to_each = np.append(np.cumprod(factors[::-1])[::-1], 1)
    return np.asarray(up_to_each[delays.searchsorted(_AGES_MS, "right")], np.float32)
