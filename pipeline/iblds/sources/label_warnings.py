"""Warns when the labels suggest that the wrong column was taken for the label."""

import logging
from collections.abc import Iterator

from iblds.core.events import Example
from iblds.errors import quoted
from iblds.sources.source import Origin

log = logging.getLogger(__name__)

_MIN_ROWS, _CHECKED_ROWS = 10, 500
_SUSPECT_SHARE_OF_NEW = 0.8


def with_label_warnings(
    rows: Iterator[tuple[int, Example]], origin: Origin
) -> Iterator[tuple[int, Example]]:
    """Yields the same rows. Warns if nearly every row is a new class, or all rows have one."""
    classes: set[str] = set()
    count = 0
    for row in rows:
        if row[1].y is not None and (count < _CHECKED_ROWS or len(classes) < 2):
            count += 1
            classes.add(str(row[1].y)[:100])
            if count == _CHECKED_ROWS:
                _warn_if_too_many_classes(len(classes), count, origin)
        yield row
    if len(classes) == 1 and count > 1:
        _warn(f"all {count:,} rows have the label {quoted(classes.pop())}", origin)
    elif _MIN_ROWS <= count < _CHECKED_ROWS:
        _warn_if_too_many_classes(len(classes), count, origin)


def _warn_if_too_many_classes(classes: int, rows: int, origin: Origin) -> None:
    if classes >= _SUSPECT_SHARE_OF_NEW * rows:
        _warn(f"nearly every row is a new class, {classes} in {rows}", origin)


def _warn(symptom: str, origin: Origin) -> None:
    advice = "name another in --label, or for amounts use --task regression" + origin.label_advice
    log.warning("%s: is %s the label? If not, %s", symptom, quoted(origin.label), advice)
