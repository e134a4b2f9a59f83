"""What the text in a cell means: a number, a category or nothing."""

import re
from collections.abc import Iterable

_MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"})
# Among numbers these can only mean that there is none; among words they may be categories.
_MISSING_NUMBER = _MISSING | {"none", "nil", "missing", "-", "--", "\u2013", "\u2014", ".", "n.a."}
_MISSING_NUMBER |= {"#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?", "#nv"}

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '\xa0\u202f]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '\xa0\u202f]\d{3})+(,\d*)?"),
}
_GROUP_MARKS = {".": re.compile(r"[, '\xa0\u202f]"), ",": re.compile(r"[. '\xa0\u202f]")}
_WITH_UNIT = re.compile(r"[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]*(?:[ \xa0][^\d\s]{1,5}|[%$€£¥])")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_missing_number(cell: str) -> bool:
    return cell.lower() in _MISSING_NUMBER


def has_unit(cell: str) -> bool:
    return _WITH_UNIT.fullmatch(cell) is not None


def as_number(cell: str, decimal: str) -> float | None:
    """None if the cell is not a number under this decimal mark."""
    if "_" in cell:  # float() would read 1_2 as 12
        return None
    if decimal == ".":
        try:
            return float(cell)
        except ValueError:
            pass
    cell = cell.replace("\u2212", "-")
    if _GROUPED[decimal].fullmatch(cell):
        cell = _GROUP_MARKS[decimal].sub("", cell)
    elif decimal == "," and "." in cell:
        return None
    try:
        return float(cell.replace(decimal, "."))
    except ValueError:
        return None


def looks_numeric(cell: str) -> bool:
    return as_number(cell, ".") is not None or as_number(cell, ",") is not None


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """The mark that the cells use. Raises `ValueError` with a cell that could be read both ways."""
    votes, ambiguous = {".": 0, ",": 0}, []
    for cell in cells:
        if "." in cell or "," in cell:
            point, comma = as_number(cell, "."), as_number(cell, ",")
            if point is not None and comma is not None:
                ambiguous.append(cell)
            elif point is not None or (comma is not None and ("," in cell or separator != ",")):
                votes["." if comma is None else ","] += 1
    if not any(votes.values()):
        for cell in ambiguous:
            if "," in cell or separator == ";":
                raise ValueError(cell)
    return max(votes, key=votes.__getitem__)
