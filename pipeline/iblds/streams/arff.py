"""Weka's ARFF, dense and sparse. SciPy's and liac-arff's readers each refuse common files."""

import re
from collections.abc import Iterator
from itertools import islice

from iblds.errors import quoted
from iblds.streams.source import Origin
from iblds.streams.table import SAMPLE_ROWS, Kind, Row, Table
from iblds.streams.text import Lines

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_FIELD = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,\t%]*?)\s*(,|\t|%.*|$)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_KINDS = dict.fromkeys(("numeric", "real", "integer"), Kind.NUMERIC) | {
    "string": Kind.CATEGORICAL,
    "date": Kind.DATE,
}


def read_arff(lines: Lines, origin: Origin) -> Table:
    content = ((n, text) for n, line in lines if (text := line.strip()) and text[0] != "%")
    names, kinds, absent = [], {}, []
    for number, line in content:
        if line.lower().startswith("@data"):
            break
        if line.lower().startswith("@relation"):
            continue
        if not (attribute := _ATTRIBUTE.fullmatch(line)):
            raise origin.error(f"expected @attribute or @data, not {quoted(line)}", number)
        name, declaration = _unquoted(attribute[1]), attribute[2]
        if declaration.startswith("{"):
            kinds[name] = Kind.CATEGORICAL
            absent.append(_unquoted(_fields(declaration[1:].rpartition("}")[0])[0]))
        elif kind := _KINDS.get(declaration.split()[0].lower()):
            kinds[name] = kind
            absent.append("0" if kind is Kind.NUMERIC else "")
        else:
            raise origin.error(f"the attribute type {quoted(declaration)} is not supported", number)
        names.append(name)
    else:
        raise origin.error("there is no @data line")
    if not names:
        raise origin.error("there is no @attribute line")
    rows = _rows(content, absent, origin)
    return Table(origin, names, list(islice(rows, SAMPLE_ROWS)), rows, declared=kinds)


def _rows(content: Lines, absent: list[str], origin: Origin) -> Iterator[Row]:
    for number, line in content:
        if not line.startswith("{"):
            yield number, [_unquoted(cell) for cell in _fields(line)]
            continue
        row = absent.copy()
        try:
            for entry in filter(None, _fields(line[1 : line.rindex("}")])):
                column, cell = entry.split(maxsplit=1)
                row[range(len(row)).index(int(column))] = _unquoted(cell)
        except ValueError:
            origin.refuse_row("a sparse row is {column value, ...} with known columns", number)
        else:
            yield number, row


def _fields(text: str) -> list[str]:
    if not re.search(r"""['"%\t]""", text):
        return [cell.strip() for cell in text.split(",")]
    fields = []
    for match in _FIELD.finditer(text):
        fields.append(match[1])
        if match[2] not in (",", "\t"):
            break
    return fields


def _unquoted(cell: str) -> str:
    if len(cell) > 1 and cell[0] in "'\"" and cell[-1] == cell[0]:
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])
    return "" if cell == "?" else cell
