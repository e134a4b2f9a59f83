"""Recognises open, high, low and close by their values, in a table with unknown column names."""

from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from iblds.sources.files import cells
from iblds.sources.files.columns import ColumnKind
from iblds.sources.files.table import Table

_MIN_ROWS = 10
_MIN_SHARE_CONSISTENT = 0.95
# On a usual day a price moves by less than this share of itself.
_MAX_USUAL_RANGE = 0.2
# A row number, an id and a date in digits may come before the prices.
_MAX_NUMBERS_BEFORE = 3


class Candles(NamedTuple):
    """The columns of a price export, by their places in the table."""

    first: int
    open_and_close: tuple[int, int]
    """These two are in the table's order. Only the dates can tell which is the close."""


def find_candles(table: Table) -> Candles | None:
    """Looks for four numeric columns in a row, of which two enclose the other two in every row."""
    names = enumerate(table.names)
    numeric = [place for place, name in names if table.kind_of(name) is ColumnKind.NUMERIC]
    for start in range(min(len(numeric) - 3, _MAX_NUMBERS_BEFORE + 1)):
        places = numeric[start : start + 4]
        prices = _prices(table, [row for _, row in table.sample], places)
        prices = prices[(prices > 0).all(axis=1)]
        if len(prices) < _MIN_ROWS:
            continue
        low, *between, high = np.argsort(prices.mean(axis=0)).tolist()
        is_consistent = (prices[:, low] == prices.min(axis=1)) & (
            prices[:, high] == prices.max(axis=1)
        )
        usual_range = np.median(1 - prices[:, low] / prices[:, high])
        # Columns that always keep one order are four different measurements.
        rises = prices[:, between[0]] - prices[:, between[1]]
        is_candle = is_consistent.mean() >= _MIN_SHARE_CONSISTENT and rises.min() < 0 < rises.max()
        if is_candle and usual_range < _MAX_USUAL_RANGE:
            return Candles(places[0], (places[min(between)], places[max(between)]))
    return None


def close_of(candles: Candles, table: Table, days: Sequence[date], rows: list[list[str]]) -> int:
    """Returns the place of the close: a day opens near the close of the day before."""
    prices = _prices(table, rows, candles.open_and_close)
    earlier, later = prices[:-1], prices[1:]
    if sum(before > after for before, after in pairwise(days)) > len(days) / 2:
        earlier, later = later, earlier
    gaps = np.nanmedian(np.abs(earlier - later[:, ::-1]), axis=0)
    return candles.open_and_close[int(gaps[1] <= gaps[0])]


def _prices(table: Table, rows: list[list[str]], places: Sequence[int]) -> np.ndarray:
    numbers = [
        [cells.as_amount(row[place], table.decimal) for place in places]
        for row in rows
        if len(row) > places[-1]
    ]
    return np.array(numbers, float).reshape(-1, len(places))
