"""Interprets the text of a cell as a number, a category or a missing value."""

import re
from collections.abc import Iterable

from iblds.notes import Note

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '\xa0\u202f]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '\xa0\u202f]\d{3})+(,\d*)?"),
}
_GROUP_MARKS = {".": re.compile(r"[, '\xa0\u202f]"), ",": re.compile(r"[. '\xa0\u202f]")}
_WITH_UNIT = re.compile(r"-?\d[\d.,]*[ \xa0][^\d\s]{1,5}")
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪]"
_SIGN_BEFORE = re.compile(rf"([-+\u2212]?)({_CURRENCY})\s*(.+)")
_SIGN_AFTER = re.compile(rf"(.+?)\s*({_CURRENCY}|%)")
_MAX_AMOUNT_LENGTH = 40
# Accountants write -5 as (5), and SAP as 5-.
_DEBIT = re.compile(r"\((\d[^()]*)\)|(\d[^-]*)-")
_ASCII_MARKS = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")


def has_unit(cell: str) -> bool:
    return _WITH_UNIT.fullmatch(cell) is not None


def split_sign(cell: str) -> tuple[str, str]:
    """Splits a cell into its amount and its currency or percent sign, which may be empty.

    An amount in parentheses is negative, since accountants write -$5 as ($5).
    """
    if len(cell) > _MAX_AMOUNT_LENGTH:
        return cell, ""
    is_debit = cell[:1] + cell[-1:] == "()"
    inner = cell[1:-1] if is_debit else cell
    if before := _SIGN_BEFORE.fullmatch(inner):
        return "-" * is_debit + before[1] + before[3], before[2]
    if after := _SIGN_AFTER.fullmatch(inner):
        return "-" * is_debit + after[1], after[2]
    return cell, ""


def as_number(cell: str, decimal: str) -> float | None:
    """Parses the cell with this decimal mark. Returns None if the cell is not a number."""
    if "_" in cell:  # float() would read 1_2 as 12
        return None
    if decimal == ".":
        try:
            return float(cell)
        except ValueError:
            pass
    cell = cell.translate(_ASCII_MARKS)
    if debit := _DEBIT.fullmatch(cell):
        cell = f"-{debit[1] or debit[2]}"
    if _GROUPED[decimal].fullmatch(cell):
        cell = _GROUP_MARKS[decimal].sub("", cell)
    elif decimal == "," and "." in cell:
        return None
    try:
        return float(cell.replace(decimal, "."))
    except ValueError:
        return None


def as_amount(cell: str, decimal: str) -> float | None:
    """Like `as_number`, but ignores a currency or percent sign."""
    return as_number(split_sign(cell)[0], decimal)


def looks_numeric(cell: str) -> bool:
    if as_number(cell, ".") is not None:
        return True
    amount, _ = split_sign(cell)
    return as_number(amount, ".") is not None or as_number(amount, ",") is not None


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """Infers the decimal mark from the cells.

    Raises `ValueError`, whose argument is an ambiguous cell, if the cells do not settle the mark.
    """
    votes, ambiguous = {".": 0, ",": 0}, []
    for cell in cells:
        if "." in cell or "," in cell:
            amount, sign = split_sign(cell)
            point, comma = as_number(amount, "."), as_number(amount, ",")
            if point is not None and sign in ("$", "£", "¥", "₹"):
                comma = None  # amounts in these currencies use a decimal point
            if point is not None and comma is not None:
                ambiguous.append(cell)
            elif point is not None or (comma is not None and ("," in cell or separator != ",")):
                votes["." if comma is None else ","] += 1
    if not any(votes.values()):
        for cell in ambiguous:
            if "," in cell or separator == ";":
                raise ValueError(cell)
    return max(votes, key=votes.__getitem__)


def decimal_mark_warnings(cells: Iterable[str], decimal: str, separator: str) -> list[str]:
    """Returns a warning if an inferred decimal comma changes the value of a cell with a point.

    A decimal comma is unusual in a comma-separated file, so the inference may be wrong.
    """
    if decimal == separator == ",":
        for cell in cells:
            if (
                "." in cell
                and as_number(cell, ".") is not None
                and (number := as_number(cell, ","))
            ):
                warning = "warning: with a decimal comma, {} (--decimal)".format
                full = warning(f"{cell} is {number:g}")
                return [Note.of(warning("a point groups thousands"), full=full)]
    return []


def ambiguous_decimal_message(cell: object) -> str:
    """Returns the error message for a cell whose decimal mark is ambiguous."""
    return f"{cell} may have a decimal mark or a thousands separator: set --decimal"
