"""Reads daily closing prices from the table layouts that data sites and libraries write."""

import math
from collections.abc import Callable, Iterator
from datetime import date
from itertools import pairwise

from iblds.core import missing
from iblds.core.time_reading.formats import fitting_formats
from iblds.core.time_reading.texts import UnreadableTimeError
from iblds.core.times import read_time
from iblds.errors import listed, quoted
from iblds.sources.files import cells
from iblds.sources.files.columns import ColumnKind
from iblds.sources.files.table import Row, Table
from iblds.sources.options import FileOptions
from iblds.sources.prices.candles import close_of, find_candles
from iblds.sources.prices.examples import Prices
from iblds.sources.prices.recognition import (
    SYMBOL_NAMES,
    close_column,
    date_column,
    has_two_headers,
)
from iblds.wire.fields import find_name, fold_name

_INTRADAY_COLUMNS = ("open", "high", "low", "volume")
_ADJUSTED = ("adj close", "adj_close", "adjclose", "adjusted_close", "adjusted close")
# A dividend changes the log ratio of close to adjusted close by less than this in one day. Even a
# 5-for-4 split changes it by more.
_MAX_DIVIDEND_GAP = 0.15


def read_prices(table: Table, stock: str, options: FileOptions) -> Prices:
    """Returns the daily closing prices of each stock in the table.

    Four layouts are understood: one stock per file, one column per stock, one row per symbol and
    day, and yfinance's two-line header. `stock` names the stock of a file that has only one.
    """
    date_name = date_column(table)
    if date_name is None:
        raise table.origin.error("prices need a column of dates, such as 2024-01-31")
    names, stocks = _headers(table, stock)
    close = close_column(names)
    if options.price_column and not (close := find_name([options.price_column], names)):
        problem = f"--price-column names {quoted(options.price_column)}, but the columns are"
        raise table.origin.error(f"{problem} {listed(names)}")
    candles = None if close else find_candles(table)
    if not close and not candles and find_name(_INTRADAY_COLUMNS, names):
        raise table.origin.error(f"there is no Close among {listed(names)}: set --price-column")
    symbol, rows = find_name(SYMBOL_NAMES, names), list(table.rows())
    days = _days(table, rows, table.places[date_name])
    if candles:
        close = names[close_of(candles, table, days, [row for _, row in rows])]
        table.origin.notes.append(f"by its values, the close is {close} (--price-column)")
    if close and not symbol and len(set(days)) < len(days):
        words = (name for name in names[: names.index(close)] if name not in ("", date_name))
        symbol = next((name for name in words if _holds_symbols(table, name)), None)

    def prices_in(columns: dict[int, str], refuse: Callable[[str, int], None]) -> Prices:
        prices: Prices = {}
        for day, (line, row) in zip(days, rows, strict=True):
            for column, name in columns.items():
                series = prices.setdefault(row[names.index(symbol)] if symbol else name, {})
                try:
                    _add_price(series, day, row[column], table.decimal, options)
                except ValueError as problem:
                    refuse(f"column {quoted(names[column])}: {problem}", line)
        return prices

    def columns_named(wanted: str) -> dict[int, str]:
        return {index: stocks[index] for index, name in enumerate(names) if name == wanted}

    wide = {
        index: name for index, name in enumerate(names) if name and name not in (date_name, symbol)
    }
    prices = prices_in(columns_named(close) if close else wide, table.origin.refuse_row)
    if empty := [name for name, series in prices.items() if not series and any(prices.values())]:
        table.origin.notes.append(f"warning: left out, with no prices: {listed(empty)}")
        prices = {name: series for name, series in prices.items() if series}
    if options.returns:
        return {name: _compounded(series, options.returns) for name, series in prices.items()}
    if (adjusted := find_name(_ADJUSTED, names)) and close and not options.price_column:
        adjusted_prices = prices_in(columns_named(adjusted), lambda *_: None)
        for name, day in list(_splits(prices, adjusted_prices)):
            prices[name] = adjusted_prices[name]
            table.origin.notes.append(
                f"warning: {close} shows a split on {day}, so {name} is read from {adjusted} "
                "(--price-column)"
            )
    return prices


def _headers(table: Table, stock: str) -> tuple[list[str], list[str]]:
    """Returns each column's price name and its stock. Extra header lines leave the sample."""
    if not has_two_headers(table):
        return table.names, [stock] * len(table.names)
    second = table.sample.pop(0)[1]
    if table.sample and not any(table.sample[0][1][1:]):
        table.sample.pop(0)
    return (table.names, second) if fold_name(second[0]) == "ticker" else (second, table.names)


def _holds_symbols(table: Table, name: str) -> bool:
    if name not in table.places or table.kind_of(name) is not ColumnKind.CATEGORICAL:
        return False
    return not any(":" in cell for cell in table.sampled(name).present)  # those are times of day


def _splits(closing: Prices, adjusted: Prices) -> Iterator[tuple[str, date]]:
    """Yields each stock's first day on which closing and adjusted prices diverge, as in a split."""
    for name, closes in closing.items():
        adjusted_closes = adjusted.get(name, {})
        factors = [
            (day, closes[day] / adjusted_closes[day])
            for day in sorted(closes.keys() & adjusted_closes.keys())
        ]
        for (_, before), (day, after) in pairwise(factors):
            if abs(math.log(after / before)) > _MAX_DIVIDEND_GAP:
                yield name, day
                break


def _add_price(
    series: dict[date, float], day: date, cell: str, decimal: str, options: FileOptions
) -> None:
    if missing.is_missing_number(cell):
        return
    amount, unit = cells.split_sign(cell)
    if (price := cells.as_number(amount, decimal)) is None or not math.isfinite(price):
        raise ValueError(f"{quoted(cell)} is not a price")
    price /= 100 if unit == "%" else 1
    if price <= 0 and not options.returns:
        raise ValueError(f"{cell} is not a price; for returns, use --returns log or simple")
    if options.returns and not -1 < price < 10:
        raise ValueError(f"{cell} is not a daily return: expected a fraction between -1 and 10")
    if series.setdefault(day, price) != price:
        raise ValueError(
            f"a second price for {day}: if this is not a table of daily prices, use --format csv"
        )


def _compounded(returns: dict[date, float], kind: str) -> dict[date, float]:
    """Turns daily returns into prices, starting from a price of 1."""
    price, prices = 1.0, {}
    for day, change in sorted(returns.items()):
        price = prices[day] = price * (math.exp(change) if kind == "log" else 1 + change)
    return prices


def _days(table: Table, rows: list[Row], column: int) -> list[date]:
    """Parses the dates in the one format that fits the whole column."""
    formats = fitting_formats([row[column] for _, row in rows])
    date_format, days = table.date_format or (formats[0] if len(formats) == 1 else None), []
    for line, row in rows:
        try:
            days.append(read_time(row[column], date_format).date())
        except UnreadableTimeError as cause:
            raise table.origin.error(f"{quoted(row[column])} {cause}", line) from None
    return days
