"""Reads CSV and similar files: infers the separator, header and decimal mark, then uses `csv`."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from iblds.core import missing
from iblds.core.names import LABEL_NAMES
from iblds.core.nested import MAX_FIELDS
from iblds.core.times import is_date
from iblds.errors import quoted
from iblds.sources.files import cells
from iblds.sources.files.table import Row, Table
from iblds.sources.files.text import Lines
from iblds.sources.options import FileOptions
from iblds.sources.source import Origin
from iblds.wire.fields import fold_name

# On a tie the earlier one wins. The comma is late, since decimal commas look like separators.
_SEPARATORS = "\t;|, "
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_MAX_TITLE_ROWS = 30
_SNIFF_LINES, _SNIFF_CHARACTERS = 200, 100_000
# With this many rows or fewer, header detection also counts the rows that repeat the first one.
_SMALL_SAMPLE_ROWS = 10
_is_total = re.compile(
    r"(?i)((grand )?totals?|sum|summe|gesamt|totale|totaal|合计|合計):?"
).fullmatch


def read_delimited(lines: Lines, origin: Origin, options: FileOptions) -> Table:
    head = origin.sample_of(lines)
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if head and (announced := re.fullmatch(r'"?sep=(.)"?\n', head[0][1])):
        separator, head = separator or announced[1], head[1:]
    separator = separator or max(
        _SEPARATORS, key=lambda candidate: _separator_score(head, candidate)
    )
    if len(separator) != 1 or separator in '"\r\n':
        raise origin.error(f"--separator must be one character, not {quoted(separator)}")

    rows = _without_total(_split(chain(head, lines), separator, origin), origin)
    sample = origin.sample_of(rows)
    if not sample:
        raise origin.error("the file is empty")
    width = _usual_width(row for _, row in sample)
    if width < 2 and not origin.holds_labels:
        raise origin.error("found only one column: set --separator")
    sample = _without_titles(sample, width, origin)
    width, first = _used_width(sample, width), sample[0][1]
    # Concatenated files repeat the header, and those repeats are skipped.
    unrepeated = [sample[0], *(numbered for numbered in sample if not _repeats(numbered[1], first))]
    if options.header is not False and _has_row_names(unrepeated, width):
        sample[0] = unrepeated[0] = sample[0][0], ["", *first]
        origin.notes.append(
            "the header is one name short: the first column is left out as R row names"
        )

    has_header = options.header
    if has_header is None:
        judged = unrepeated if len(unrepeated) > _SMALL_SAMPLE_ROWS else sample
        has_header = _is_clearly_header(unrepeated, width) or _has_header(judged, width, origin)
    if has_header:
        names = _names(sample[0], width, origin)
        sample = unrepeated[1:]
        rows = (numbered for numbered in rows if not _repeats(numbered[1], first))
    else:
        names = [f"column{number + 1}" for number in range(width)]
        origin.notes.append("no header: the first row is data (--header)")
    sampled = [cell for _, row in sample for cell in row]
    try:
        decimal = options.decimal or cells.decimal_mark(sampled, separator)
    except ValueError as cell:
        line = next(line for line, row in sample if str(cell) in row)
        raise origin.error(cells.ambiguous_decimal_message(cell), line) from None
    if not options.decimal:
        origin.notes += cells.decimal_mark_warnings(sampled, decimal, separator)
    return Table(origin, names, sample, rows, decimal)


def _split(lines: Iterable[tuple[int, str]], separator: str, origin: Origin) -> Iterator[Row]:
    """Yields the non-empty rows, each with the number of the line on which it starts."""
    line_numbers: list[int] = []

    def texts() -> Iterator[str]:
        for number, line in lines:
            line_numbers.append(number)
            yield line.replace("\t", " ").strip() if separator == " " else line
        line_numbers.append(0)

    try:
        for row in csv.reader(texts(), delimiter=separator, skipinitialspace=True):
            if line_numbers[-1] == 0:  # the reader ran off the end in search of a closing quote
                raise csv.Error("a quote is never closed")
            if len(row) > MAX_FIELDS:
                raise csv.Error(f"the row is past the limit of {MAX_FIELDS:,} fields")
            stripped = [cell.strip().rstrip("\0") for cell in row]
            if any(stripped):
                yield line_numbers[0], stripped
            line_numbers.clear()
    except csv.Error as error:
        problem = str(error)
        if "field limit" in problem:
            cause = "a quote is not closed" if len(line_numbers) > 1 else "a cell does not end"
            problem = f"{cause} within the limit of {csv.field_size_limit():,} characters"
        raise origin.error(problem, line_numbers[0]) from None


def _without_total(rows: Iterator[Row], origin: Origin) -> Iterator[Row]:
    """Drops a last row of totals, unless an earlier row starts alike, as a category would."""
    yield from islice(rows, 1)  # a header may name a column `total`
    for line, row in rows:
        if not _is_total(row[0]):
            yield line, row
        elif following := next(rows, None):
            yield from chain([(line, row), following], rows)
        else:
            origin.passed_over["total"] += 1


def _separator_score(head: list[tuple[int, str]], separator: str) -> float:
    """Returns the share of lines that the separator splits into the most common number of cells."""
    try:
        rows = [row for _, row in _split(head[:_SNIFF_LINES], separator, Origin(""))]
    except ValueError:
        starts = (line[:_SNIFF_CHARACTERS] for _, line in head[:_SNIFF_LINES] if line.strip())
        rows = [start.split(separator) for start in starts]
    width = _usual_width(rows)
    share = sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0.0
    return share / 2 if separator == " " else share  # spaces also occur inside cells


def _usual_width(rows: Iterable[list[str]]) -> int:
    widths = Counter(len(row) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _used_width(sample: list[Row], width: int) -> int:
    """Returns the width without the empty last columns that trailing separators create."""
    while width > 2 and not any(any(row[width - 1 :]) for _, row in sample):
        width -= 1
    return width


def _without_titles(sample: list[Row], width: int, origin: Origin) -> list[Row]:
    """Drops short rows at the top, and any rows that a spreadsheet padded above the header."""
    top = [row for _, row in sample[:_MAX_TITLE_ROWS]]
    start = next(
        (index for index, row in enumerate(top) if len(row) >= width - 1 > 1 or len(row) >= width),
        0,
    )
    filled = [sum(map(bool, row)) for row in top]
    fullest = next(
        index
        for index in range(start, len(top))
        if filled[index] >= max(filled[start:]) - (not top[index][0])
    )
    if _is_clearly_header(sample[fullest:], width):
        start = fullest
    if start:
        origin.notes.append(f"the table starts on line {sample[start][0]} (--skip-lines)")
    return sample[start:]


def _repeats(row: list[str], header: list[str]) -> bool:
    return row[-1] == header[-1] and [row[0].lstrip("\ufeff").strip('"'), *row[1:]] == header


def _has_row_names(sample: list[Row], width: int) -> bool:
    """Detects R's row names: a unique first cell in each row, with no name in the header."""
    (_, header), *rows = sample
    names = {row[0] for _, row in rows if len(row) >= width}
    are_amounts = any(_is_number_or_date(name) and "." in name for name in names)
    is_header = len(header) == width - 1 and not any(map(_is_number_or_date, header))
    return is_header and 0 < len(names) == len(rows) and not are_amounts


def _columns(sample: list[Row], width: int) -> Iterator[tuple[str, list[str]]]:
    """Yields each column's first cell, with the non-missing cells below it."""
    for column, first in enumerate(sample[0][1][:width]):
        below = (row[column] for _, row in sample[1:] if column < len(row))
        yield first, [cell for cell in below if not missing.is_missing_number(cell)]


def _is_number_or_date(cell: str) -> bool:
    return cells.looks_numeric(cell) or bool(is_date(cell))


def _is_clearly_header(sample: list[Row], width: int) -> bool:
    """Tells whether the first row names a label, or has text above numbers or dates."""
    for first, below in _columns(sample, width):
        if first in below or missing.is_missing_number(first) or _is_number_or_date(first):
            continue
        if fold_name(first) in LABEL_NAMES or sum(map(_is_number_or_date, below)) > len(below) / 2:
            return True
    return False


def _has_header(sample: list[Row], width: int, origin: Origin) -> bool:
    """Guesses whether the first row is a header, and raises an error if that is ambiguous."""
    line, first_row = sample[0]
    if width == 1:  # a column of ids, whose name has no digit
        return not any(map(str.isdecimal, first_row[0]))
    # pandas numbers the columns of a frame that has no names.
    if width > 3 and first_row[: width - 1] == [str(number) for number in range(width - 1)]:
        last_column = [row[width - 1] for _, row in sample[1:] if len(row) >= width]
        return first_row[width - 1] not in last_column
    if any(map(_is_number_or_date, first_row)):
        return False
    recurring = sum(first in below for first, below in _columns(sample, width))
    if 0 < recurring < width / 2:
        problem = "this may be a header or data: choose with --header or --no-header"
        raise origin.error(problem, line)
    return recurring == 0


def _names(header: Row, width: int, origin: Origin) -> list[str]:
    line, row = header
    if len(row) < width:
        raise origin.error(f"the header names {len(row)} columns, but rows have {width}", line)
    # An unnamed first column is a row index, or dates. It keeps the empty name.
    return [row[0], *(name or f"column{index + 2}" for index, name in enumerate(row[1:width]))]
