"""Recognises a table of daily prices, and finds its columns of dates and closing prices."""

import re

from iblds.core.digits import FEW_VALUES
from iblds.core.names import LABEL_NAMES
from iblds.sources.files.columns import ColumnKind
from iblds.sources.files.table import Table
from iblds.sources.prices.candles import Candles, find_candles
from iblds.wire.fields import find_name, fold_name

_CLOSE = ("close", "schlusskurs", "schluss", "zamkniecie", "zamknięcie", "close/last", "adj close")
_CLOSE_IN_OTHER_LANGUAGES = (
    "cierre",
    "clôture",
    "cloture",
    "chiusura",
    "fechamento",
    "slotkoers",
    "закрытие",
    "收盘",
    "收盘价",
    "收盤價",
    "終値",
    "종가",
)
_DATE_IN_DIGITS = re.compile(r"\d{8,19}|\d{1,4}([./-])\d\d?\1\d{1,4}").fullmatch
SYMBOL_NAMES = ("symbol", "ticker", "name")
_VOLUME = ("vol.", "vol", "volume")  # these may look like text, as in 7.4K
_EPOCH = ("open_time", "open time", "timestamp", "time", "unix", "date")
_EPOCH_TEXT = re.compile(r"\d{9,19}(\.\d+)?")


def holds_prices(table: Table) -> bool:
    """Tells whether the table looks like prices: dates, numbers and symbols, but no label."""
    if table.declared or find_name(LABEL_NAMES, table.names):
        return False
    if (dates := date_column(table)) is None:
        return False
    if has_two_headers(table) or _unnamed_candles(table):
        return True
    exempt = {dates, find_name(SYMBOL_NAMES, table.names), find_name(_VOLUME, table.names)}
    kinds = {name: table.kind_of(name) for name in table.names}
    numeric = [name for name in kinds.keys() - {"", dates} if kinds[name] is ColumnKind.NUMERIC]
    if not numeric or any(kinds[name] is ColumnKind.CATEGORICAL for name in kinds.keys() - exempt):
        return False
    return bool(close_column(table.names)) or all(map(table.has_fractions, numeric))


def close_column(names: list[str]) -> str | None:
    """Returns the name of the column with the closing price, if there is one."""
    has_range = find_name(["high"], names) and find_name(["low"], names)
    vague_names = ("price", "last") if has_range else ()
    return find_name([*_CLOSE, *_CLOSE_IN_OTHER_LANGUAGES, *vague_names], names)


def has_close(table: Table) -> bool:
    return bool(close_column(table.names) or _unnamed_candles(table))


def _unnamed_candles(table: Table) -> Candles | None:
    """Finds prices by their values, unless the last column may be a label."""
    return None if _may_be_labelled(table) or has_two_headers(table) else find_candles(table)


def _may_be_labelled(table: Table) -> bool:
    last = set(table.sampled(table.names[-1]).present)
    return 1 < len(last) <= min(FEW_VALUES, len(table.sample) / 2)


def has_two_headers(table: Table) -> bool:
    """Detects yfinance's header: a line of tickers and a line of price names, in either order."""
    first = fold_name(table.names[0])
    second = fold_name(table.sample[0][1][0]) if table.sample else ""
    return second == "ticker" or (first, second) == ("ticker", "price")


def date_column(table: Table) -> str | None:
    if has_two_headers(table):
        return table.names[0]
    if dated := [name for name in table.names if table.kind_of(name) is ColumnKind.DATE]:
        return dated[0]
    if named := find_name(("date", "datum", "data"), table.names):
        return named
    epoch = find_name(_EPOCH, table.names)
    if epoch and close_column(table.names) and not _may_be_labelled(table):
        return epoch if all(map(_EPOCH_TEXT.fullmatch, table.sampled(epoch).present)) else None
    candles = _unnamed_candles(table)
    before = (table.sampled(name) for name in table.names[: candles.first if candles else 0])
    return next(
        (c.name for c in before if c.present and all(map(_DATE_IN_DIGITS, c.present))), None
    )
