"""Turns the shares of a vote into probabilities, by adding what each class's shares have lacked.

Editing removes the lone cases of a rare class, so its shares sum to less than its count. The
shortfall is added, because no factor could raise the share of a class that has no case nearby.
"""

import numpy as np

from iblds.search.arrays import Doubles, Records, record_type
from iblds.search.compiling import inlined

# Decayed sums for one class. An error is 1 if the example has the class, else 0, minus the share.
# `errors` and its `variance` show whether the class is short of votes. By how much is
# `recent_errors` over `recent_others`, the shares that went to the other classes.
SHORTFALL = record_type(doubles="errors variance recent_errors recent_others")

# The sums decay with the squared errors and not with time, so that they cover equally many
# mistakes however rare the class is. The short horizon follows a change in the class's rate.
_TEST_HORIZON, _SIZE_HORIZON = 400.0, 15.0
_STANDARD_ERRORS = 3.0
# A young model gives the plain shares, as the recorded answers of earlier releases require.
_MIN_EXAMPLES = 1_000
# The correction may take at most this part of the winner's lead over any class.
_MAX_LEAD_TAKEN = 0.99


@inlined
def calibrate(shortfalls: Records, shares: Doubles, winner: int, label: int, examples: int) -> None:
    """Corrects `shares` in place. Then records the vote's errors, unless `label` is negative."""
    total = 0.0
    for code in range(len(shares)):
        total += _shortfall(shortfalls[code])
    weight = 0.0
    if total > 0 and examples >= _MIN_EXAMPLES:
        weight = _weight(shortfalls, shares, winner, total)
    for code in range(len(shares)):
        share = shares[code]
        if weight > 0:
            corrected = share * max(1 - weight * total, 0) + weight * _shortfall(shortfalls[code])
            shares[code] = min(corrected, 1)
        if label >= 0:
            _record(shortfalls[code], share, label == code)


@inlined
def _weight(shortfalls: Records, shares: Doubles, winner: int, total: float) -> float:
    """Returns how much of the correction can be made while the winner stays the most probable."""
    weight, of_winner = 1 / max(total, 1), _shortfall(shortfalls[winner])
    for code in range(len(shares)):
        lead = shares[winner] - shares[code]
        taken = lead * total + _shortfall(shortfalls[code]) - of_winner
        if taken > 0:
            weight = min(weight, _MAX_LEAD_TAKEN * lead / taken)
    return weight


@inlined
def _shortfall(sums: Records) -> float:
    """Returns the part of the other classes' shares that is due to this class."""
    is_short = sums.errors > 0 and sums.errors**2 > _STANDARD_ERRORS**2 * sums.variance
    if is_short and sums.recent_errors > 0:
        part: float = sums.recent_errors / max(sums.recent_others, sums.recent_errors)
        return part
    return 0.0


@inlined
def _record(sums: Records, share: float, is_true: bool) -> None:
    error = is_true - share
    # The sums start at the first error, since a batch already lists the classes of its later rows.
    if error == 0 and sums.variance == 0:
        return
    if error != 0:
        kept, recently_kept = 1 - error**2 / _TEST_HORIZON, 1 - error**2 / _SIZE_HORIZON
        sums.errors = sums.errors * kept + error
        sums.variance = sums.variance * kept**2 + error**2
        sums.recent_errors = sums.recent_errors * recently_kept + error
        sums.recent_others *= recently_kept
    sums.recent_others += 1 - share


def are_valid(shortfalls: Records) -> bool:
    """Returns whether restored sums give probabilities."""
    return all(np.isfinite(shortfalls[name]).all() for name in SHORTFALL.names or ())
