"""Opens a file or a folder, and recognises its format by its content."""

import re
from collections import Counter
from itertools import chain, dropwhile
from pathlib import Path

from iblds.core.model import TaskKind
from iblds.errors import quoted
from iblds.sources.files.arff import MAX_HEADER_CHARACTERS, read_arff
from iblds.sources.files.delimited import read_delimited
from iblds.sources.files.json_files import object_texts, read_json_lines
from iblds.sources.files.parquet import holds_parquet_parts, read_parquet, read_parts
from iblds.sources.files.table import Table
from iblds.sources.files.table_source import TableSource
from iblds.sources.files.text import Lines, open_bytes, read_pieces, whole_lines
from iblds.sources.options import FileOptions
from iblds.sources.prices.examples import Prices, price_source
from iblds.sources.prices.recognition import has_close, holds_prices
from iblds.sources.prices.tables import read_prices
from iblds.sources.records import open_records
from iblds.sources.source import Origin, Records, RecordSource, Source
from iblds.wire.fields import Fields, fold_name

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MAX_TOP_LINES = 100_000
_COMPRESSION_SUFFIX = r"\.(gz|bz2|xz|zst)"
_MAX_INSPECTED_LENGTH = 1_000
# Files in these formats would pass for tables and be misread, so their first line is recognised.
_FOREIGN_FORMATS = {
    "LIBSVM's": re.compile(r"[-+]?\d[\d.,]*( +qid:\d+)?( +\d+:[-+]?[\d.][-+.\deE]*)+( +#.*)?"),
    "Vowpal Wabbit's": re.compile(
        r"[-+]?\d[^|]*( \|[^\W\d]\w* \S|\|[^|]* ([^\W\d]\w*(:[-+.\d]|=\S)|\d+:-?\d*\.\d)).*"
    ),
}


def open_file(
    path: Path,
    fields: Fields,
    options: FileOptions,
    task: TaskKind,
    *,
    detects_prices: bool,
    holds_labels: bool = False,
) -> RecordSource | Source:
    """Returns the file's records, or examples if it holds prices or our own messages."""
    origin = _origin(path, options)
    origin.holds_labels = holds_labels
    content: Table | Records
    if not path.is_dir():
        content = read_file(path, origin, options)
    elif options.format == "parquet" or (options.format is None and holds_parquet_parts(path)):
        content = read_parts(path, origin)
    else:
        prices = _folder_prices(path, origin, fields, options)
        return price_source(_without_ignored(prices, fields), origin, fields.label, task)
    if not isinstance(content, Table):
        return open_records(content, origin, fields, options.decimal)
    if not content.sample:
        raise origin.error("there are no rows below the header")
    content.apply(fields)
    is_prices = options.price_column or (detects_prices and _holds_prices(content, fields, task))
    if options.format == "prices" or (options.format is None and is_prices):
        prices = read_prices(content, stem(path), options)
        return price_source(_without_ignored(prices, fields), origin, fields.label, task)
    if repeated := [name for name, count in Counter(content.names).items() if count > 1]:
        raise origin.error(f"two columns are named {quoted(repeated[0])}")
    return TableSource(content)


def read_file(path: Path, origin: Origin, options: FileOptions) -> Table | Records:
    head, stream = open_bytes(path, origin)
    if options.format == "parquet" or (options.format is None and head.startswith(b"PAR1")):
        return read_parquet(stream, origin)
    pieces = read_pieces(head, stream, origin, options.encoding)
    pieces = dropwhile(lambda piece: piece[0] <= options.skip_lines, pieces)
    first, pieces = _peek_first_line(pieces, origin)
    lines, kind = whole_lines(pieces, origin), options.format
    if kind == "arff" or (not kind and first.lower().startswith(("@rel", "@attr"))):
        return read_arff(lines, origin)
    looks_like_json = re.match(r"\{|\[\s*(\{|$)", first) or path.suffix.lower() in _JSON_SUFFIXES
    if kind == "jsonl" or (not kind and looks_like_json):
        is_by_line = first != "{" and not first.startswith("[")
        texts = lines if is_by_line else object_texts(pieces, origin)
        return Records(read_json_lines(texts, origin), is_json=True)
    if not kind and not options.separator:
        _refuse_foreign_formats(first, origin)
    return read_delimited(lines, origin, options)


def stem(path: Path) -> str:
    """Returns the name of a file without its format and compression."""
    return Path(re.sub(rf"(?i){_COMPRESSION_SUFFIX}$", "", path.name)).stem


def _peek_first_line(pieces: Lines, origin: Origin) -> tuple[str, Lines]:
    """Returns the start of the first line that is not empty or an ARFF comment, and all lines."""
    top, end = [], origin.characters + MAX_HEADER_CHARACTERS
    for number, line in pieces:
        top.append((number, line))
        if (first := line.strip())[:1] not in ("", "%"):
            is_long = len(first) > _MAX_INSPECTED_LENGTH
            start = first[:_MAX_INSPECTED_LENGTH].rsplit(" ", 1)[0] if is_long else first
            return start, chain(top, pieces)
        if len(top) > _MAX_TOP_LINES or origin.characters > end:
            break
    return "", chain(top, pieces)


def _refuse_foreign_formats(first: str, origin: Origin) -> None:
    for name, start in _FOREIGN_FORMATS.items():
        if start.fullmatch(first):
            raise origin.error(
                f"this is {name} format, which is not read: convert it to CSV or JSON Lines, or "
                "use --format csv if it is a table"
            )


def _holds_prices(table: Table, fields: Fields, task: TaskKind) -> bool:
    """Tells whether to read a table as prices. It is not if --label names a column of classes."""
    if task == "regression":  # any table of measurements has dates and numbers
        return fields.label is None and has_close(table) and holds_prices(table)
    named = fields.label and table.find_column(fields.label)
    return (not named or table.has_fractions(named)) and holds_prices(table)


def _folder_prices(folder: Path, whole: Origin, fields: Fields, options: FileOptions) -> Prices:
    if fields.weight:
        raise whole.error("a folder is read as prices, which have no --weight")
    prices: Prices = {}
    for path in sorted(folder.iterdir()):
        if re.fullmatch(rf"(?i)[^.~].*\.(csv|tsv|txt)({_COMPRESSION_SUFFIX})?", path.name):
            origin = _origin(path, options)
            table = read_file(path, origin, options)
            if not isinstance(table, Table):
                raise origin.error("a folder is read as prices, and this is not a table of them")
            table.apply(fields)
            stocks = read_prices(table, stem(path), options)
            if twice := stocks.keys() & prices.keys():
                raise origin.error(f"the stock {quoted(min(twice))} is in an earlier file too")
            prices |= stocks
            whole.skipped += origin.skipped
            whole.passed_over += origin.passed_over
            whole.notes += origin.warnings
    if not prices:
        raise whole.error("a folder is read as prices, and this has no CSV file")
    return prices


def _without_ignored(prices: Prices, fields: Fields) -> Prices:
    ignored = {fold_name(name) for name in fields.ignore}
    return {name: series for name, series in prices.items() if fold_name(name) not in ignored}


def _origin(path: Path, options: FileOptions) -> Origin:
    name = "standard input" if str(path) == "-" else str(path)
    return Origin(name, skips_bad_rows=options.skip_bad_rows)
