"""Daily closing prices, and the first paper's task on them (section 5.7.2)."""

import math
import re
from datetime import date, datetime
from itertools import pairwise

from iblds.core.events import Example
from iblds.core.model import TaskKind
from iblds.errors import listed, quoted
from iblds.streams import cells
from iblds.streams.options import FileOptions
from iblds.streams.source import Origin, Source
from iblds.streams.table import LABEL_NAMES, Kind, Row, Table
from iblds.wire.fields import find_name, fold

Prices = dict[str, dict[date, float]]

UNCHANGED_PERCENT = 0.5
_LONE_STOCK_DAYS = 5
_CLOSE = ("close", "schlusskurs", "schluss", "zamkniecie", "zamknięcie", "close/last", "adj close")
_SYMBOL = ("symbol", "ticker", "name")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *(
        "%m/%d/%Y",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d/%m/%y",
        "%d %b %Y",
        "%d-%b-%Y",
        "%d-%b-%y",
        "%b %d, %Y",
    ),
)


def holds_prices(table: Table) -> bool:
    """Dates beside nothing but numbers and symbols, with no column that could be a label."""
    if table.declared or find_name(LABEL_NAMES, table.names) or _date_column(table) is None:
        return False
    if _has_ticker_row(table):
        return True
    symbol = find_name(_SYMBOL, table.names)
    kinds = {name: table.kind_of(name) for name in table.names if name != symbol}
    numeric = [name for name, kind in kinds.items() if kind is Kind.NUMERIC and name]
    if not numeric or Kind.CATEGORICAL in kinds.values():
        return False
    return bool(find_name(_CLOSE, table.names)) or all(map(table.has_fractions, numeric))


def read_prices(table: Table, stock: str, options: FileOptions) -> Prices:
    """Reads one stock to a file, a column to a stock, a row to a symbol, or yfinance's header."""
    when = _date_column(table)
    if when is None:
        raise table.origin.error("prices need a column of dates, such as 2024-01-31")
    date_column, names = table.names.index(when), table.names
    close, symbol = find_name(_CLOSE, names), find_name(_SYMBOL, names)
    if _has_ticker_row(table):
        tickers = table.sample.pop(0)[1]
        if table.sample and not any(table.sample[0][1][1:]):
            table.sample.pop(0)
        columns = {at: tickers[at] for at, name in enumerate(names) if name == close}
    elif close:
        columns = {names.index(close): stock}
    elif find_name(("open", "high", "low", "volume"), names):
        raise table.origin.error(f"there is no column Close among {listed(names)}")
    else:
        columns = {at: name for at, name in enumerate(names) if name and name not in (when, symbol)}

    rows = list(table.rows())
    prices: Prices = {}
    for day, (line, row) in zip(_days(table, rows, date_column, options), rows, strict=True):
        for column, name in columns.items():
            series = prices.setdefault(row[names.index(symbol)] if symbol else name, {})
            try:
                _add_price(series, day, row[column], table.decimal, options)
            except ValueError as problem:
                table.origin.refuse_row(f"column {quoted(names[column])}: {problem}", line)
    return {
        name: _compounded(s, options.returns) if options.returns else s
        for name, s in prices.items()
    }


def price_source(prices: Prices, origin: Origin, target: str | None, task: TaskKind) -> Source:
    """Given the other stocks' changes on a day, did the target go down, stay or go up?

    Under regression, the target is its own change in percent.
    """
    stock = find_name([target] if target else ["volkswagen", "vw", *prices], prices)
    if stock is None:
        raise origin.error(
            f"no stock {quoted(target or '')} among: {listed(list(prices)) or 'none'}"
        )
    days = sorted(set.intersection(*(set(series) for series in prices.values())))
    changes = {
        name: [100 * (series[day] / series[before] - 1) for before, day in pairwise(days)]
        for name, series in prices.items()
    }
    own = changes.pop(stock)
    if not changes:
        changes = {
            f"{lag} days before": [math.nan] * lag + own for lag in range(1, _LONE_STOCK_DAYS + 1)
        }
    if not own:
        raise origin.error("the stocks have fewer than two trading days in common")
    origin.unit = "day"
    origin.notes += [
        f"prices on {len(days)} shared days, {days[0]} to {days[-1]}",
        f"label: the move of {stock} (--label); numeric: changes of {listed(list(changes))}",
    ]
    examples = (
        Example(
            {name: changes[name][at] for name in changes},
            change if task == "regression" else _move(change),
            str(days[at + 1]),
        )
        for at, change in enumerate(own)
    )
    return Source(origin, enumerate(examples, 1), len(own))


def _move(percent: float) -> str:
    if round(abs(percent), 9) <= UNCHANGED_PERCENT:
        return "unchanged"
    return "up" if percent > 0 else "down"


def _has_ticker_row(table: Table) -> bool:
    return bool(table.sample) and fold(table.sample[0][1][0]) == "ticker"


def _date_column(table: Table) -> str | None:
    dated = [name for name in table.names if table.kind_of(name) is Kind.DATE]
    return dated[0] if dated else find_name(("date", "datum", "data"), table.names)


def _add_price(
    series: dict[date, float], day: date, cell: str, decimal: str, options: FileOptions
) -> None:
    if cells.is_missing_number(cell):
        return
    price = cells.as_number(cell.lstrip("$€£"), decimal)
    if price is None or not math.isfinite(price):
        raise ValueError(f"{quoted(cell)} is not a price")
    if price <= 0 and not options.returns:
        raise ValueError(f"{cell} is not a price; for returns, say --returns log or simple")
    if options.returns and not -1 < price < 10:
        raise ValueError(f"{cell} is not a daily return, given as a fraction")
    if series.setdefault(day, price) != price:
        raise ValueError(f"a second price for {day}")


def _compounded(returns: dict[date, float], kind: str) -> dict[date, float]:
    price, prices = 1.0, {}
    for day, change in sorted(returns.items()):
        price = prices[day] = price * (math.exp(change) if kind == "log" else 1 + change)
    return prices


def _days(table: Table, rows: list[Row], column: int, options: FileOptions) -> list[date]:
    """Dates in the one format that fits the whole column."""
    texts = [re.sub(r"[ T]\d\d?:\d\d.*", "", row[column]) for _, row in rows]
    readings, furthest = [], 0
    for form in [options.date_format] if options.date_format else _DATE_FORMATS:
        days: list[date] = []
        try:
            days.extend(datetime.strptime(text, form).date() for text in texts)
        except (ValueError, re.error):
            furthest = max(furthest, len(days))
        else:
            readings.append(days)
    if not readings:
        problem = f"{quoted(texts[furthest])} is not a date like the others: see --date-format"
        raise table.origin.error(problem, rows[furthest][0])
    if any(days != readings[0] for days in readings):
        problem = f"{texts[0]} may have the day or the month first: name the --date-format"
        raise table.origin.error(problem, rows[0][0])
    return readings[0]
