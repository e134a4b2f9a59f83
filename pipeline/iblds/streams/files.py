"""Opening a file or a folder of prices as a source, whatever its format."""

import re
from itertools import chain, islice
from pathlib import Path

from iblds.core.model import TaskKind
from iblds.errors import quoted
from iblds.streams.arff import read_arff
from iblds.streams.delimited import read_delimited
from iblds.streams.options import FileOptions
from iblds.streams.prices import Prices, holds_prices, price_source, read_prices
from iblds.streams.records import record_source
from iblds.streams.source import Origin, Source
from iblds.streams.table import Table, table_source
from iblds.streams.text import open_bytes, read_lines
from iblds.streams.typed import Records, read_json_lines, read_parquet
from iblds.wire.fields import Fields, find_name, fold

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def file_source(
    path: Path, fields: Fields, options: FileOptions, task: TaskKind = "classification"
) -> Source:
    origin = _origin(path, options)
    if path.is_dir():
        return price_source(
            _without(_folder_prices(path, options), fields), origin, fields.label, task
        )
    content = read_file(path, origin, options)
    if not isinstance(content, Table):
        return record_source(content, origin, fields)
    if not content.sample:
        raise origin.error("there are no rows below the header")
    if options.format == "prices" or (
        options.format is None and _asks_for_prices(content, fields, task)
    ):
        prices = read_prices(content, stem(path), options)
        return price_source(_without(prices, fields), origin, fields.label, task)
    if repeated := [name for at, name in enumerate(content.names) if name in content.names[:at]]:
        raise origin.error(f"two columns are named {quoted(repeated[0])}")
    return table_source(content, fields, task)


def read_file(path: Path, origin: Origin, options: FileOptions) -> Table | Records:
    head, stream = open_bytes(path, origin)
    if options.format == "parquet" or (options.format is None and head.startswith(b"PAR1")):
        return read_parquet(path, stream, origin)
    lines = islice(read_lines(head, stream, origin, options.encoding), options.skip_lines, None)
    top: list[tuple[int, str]] = []
    for numbered in lines:
        top.append(numbered)
        if numbered[1].strip()[:1] not in ("", "%"):
            break
    first = top[-1][1].strip().lower() if top else ""
    if options.format == "arff" or (not options.format and first.startswith(("@rel", "@attr"))):
        return read_arff(chain(top, lines), origin)
    looks_like_json = re.match(r"\{|\[\s*(\{|$)", first) or path.suffix.lower() in _JSON_SUFFIXES
    if options.format == "jsonl" or (not options.format and looks_like_json):
        return read_json_lines(chain(top, lines), origin)
    return read_delimited(chain(top, lines), origin, options)


def stem(path: Path) -> str:
    """The name of a file without its format and compression."""
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def _asks_for_prices(table: Table, fields: Fields, task: TaskKind) -> bool:
    """A label that names a column of classes settles that this is an ordinary table."""
    if task == "regression":  # any table of measurements has dates and numbers
        return (
            holds_prices(table)
            and fields.label is None
            and find_name(["close"], table.names) is not None
        )
    named = [name for name in table.names if fields.label and fold(name) == fold(fields.label)]
    return holds_prices(table) and all(map(table.has_fractions, named))


def _folder_prices(folder: Path, options: FileOptions) -> Prices:
    prices: Prices = {}
    for path in sorted(folder.iterdir()):
        if re.fullmatch(r"(?i)[^.~].*\.(csv|tsv|txt)(\.gz)?", path.name):
            origin = _origin(path, options)
            table = read_file(path, origin, options)
            if not isinstance(table, Table):
                raise origin.error("a folder is read as prices, and this is not a table of them")
            own = read_prices(table, stem(path), options)
            if twice := own.keys() & prices.keys():
                raise origin.error(f"the stock {quoted(min(twice))} is in an earlier file too")
            prices |= own
    if not prices:
        raise _origin(folder, options).error("a folder is read as prices, and this has no CSV file")
    return prices


def _without(prices: Prices, fields: Fields) -> Prices:
    ignored = {fold(name) for name in fields.ignore}
    return {name: series for name, series in prices.items() if fold(name) not in ignored}


def _origin(path: Path, options: FileOptions) -> Origin:
    name = "standard input" if str(path) == "-" else str(path)
    return Origin(name, skips_bad_rows=options.skip_bad_rows)
