"""Reads Weka's ARFF format, both dense and sparse.

The readers of SciPy and liac-arff are not used, because each rejects common files.
"""

import re
from collections.abc import Iterator

from iblds.core.nested import MAX_FIELDS
from iblds.errors import quoted
from iblds.sources.files.columns import ColumnKind
from iblds.sources.files.table import Row, Table
from iblds.sources.files.text import Lines
from iblds.sources.source import Origin

MAX_HEADER_CHARACTERS = 20_000_000

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_FIELD = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,\t%]*?)\s*(,|\t|%.*|$)")
_WORD = re.compile(rf"{_QUOTED}|%.*|[^\s,%]+")
_WEIGHT = re.compile(r"(?<=[\s,}])\{\s*[-+]?[\d.]+(?:[eE][-+]?\d+)?\s*\}\s*(%.*)?$")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_KINDS = dict.fromkeys(("numeric", "real", "integer"), ColumnKind.NUMERIC) | {
    "string": ColumnKind.CATEGORICAL,
    "date": ColumnKind.DATE,
}


def read_arff(lines: Lines, origin: Origin) -> Table:
    names: list[str] = []
    kinds, sparse_defaults = {}, []
    for number, line in _declarations(lines, origin):
        if line.lower().startswith("@relation"):
            continue
        if len(names) == MAX_FIELDS:
            raise origin.error(f"the header is past the limit of {MAX_FIELDS:,} fields", number)
        if not (attribute := _ATTRIBUTE.fullmatch(line)):
            raise origin.error(f"expected @attribute or @data, not {quoted(line)}", number)
        name, declaration = _unquoted(attribute[1]), attribute[2]
        if declaration.startswith("{"):
            kinds[name] = ColumnKind.CATEGORICAL
            sparse_defaults.append(_unquoted(_cells(declaration[1:].rpartition("}")[0], 2)[0]))
        elif kind := _KINDS.get(declaration.split()[0].lower()):
            kinds[name] = kind
            sparse_defaults.append("0" if kind is ColumnKind.NUMERIC else "")
        else:
            raise origin.error(f"the attribute type {quoted(declaration)} is not supported", number)
        names.append(name)
    if not names:
        raise origin.error("there is no @attribute line")
    rows = _rows(lines, sparse_defaults, origin)
    return Table(origin, names, origin.sample_of(rows), rows, declared=kinds)


def _declarations(lines: Lines, origin: Origin) -> Lines:
    """Yields each declaration before @data as one line, joining those that were wrapped."""
    start, parts = 0, list[str]()
    for number, line in lines:
        if origin.characters > MAX_HEADER_CHARACTERS:
            raise origin.error(f"no @data within {MAX_HEADER_CHARACTERS:,} characters", number)
        if (text := line.strip())[:1] in ("", "%"):
            continue
        if text[0] == "@" and parts:
            yield start, " ".join(parts)
            parts = []
        if text.lower().startswith("@data"):
            return
        start = start if parts else number
        parts.append(text)
    if parts:
        yield start, " ".join(parts)
    raise origin.error("there is no @data line")


def _rows(lines: Lines, sparse_defaults: list[str], origin: Origin) -> Iterator[Row]:
    has_weights = False
    for number, text in lines:
        if (line := text.strip())[:1] in ("", "%"):
            continue
        if "{" in line[1:] and (weight := _WEIGHT.search(line)):
            line = line[: weight.start()].rstrip(", \t")
            if not has_weights:
                origin.notes.append("the weights of its rows are not used")
            has_weights = True
        if not line.startswith("{"):
            yield number, [_unquoted(cell) for cell in _cells(line, len(sparse_defaults))]
            continue
        row = sparse_defaults.copy()
        try:
            for entry in filter(None, _fields(line[1 : line.rindex("}")])):
                column, cell = entry.split(maxsplit=1)
                row[range(len(row)).index(int(column))] = _unquoted(cell)
        except ValueError:
            origin.refuse_row("a sparse row must be {index value, ...} with valid indexes", number)
        else:
            yield number, row


def _cells(text: str, min_cells: int) -> list[str]:
    """Splits a row at commas or tabs, or at spaces if that gives too few cells.

    Weka allows spaces as separators, but between commas an unquoted value may contain a space.
    """
    if len(fields := _fields(text)) < min_cells:
        words = [word for word in _WORD.findall(text) if word[0] != "%"]
        return max(fields, words, key=len)
    return fields


def _fields(text: str) -> list[str]:
    if not re.search(r"""['"%\t]""", text):
        return [cell.strip() for cell in text.split(",", MAX_FIELDS)]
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
