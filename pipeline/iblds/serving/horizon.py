"""Supports forecasting, where the target is a later value of one of the stream's fields."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from iblds.core.events import Example
from iblds.core.times import parse_duration_seconds
from iblds.core.values import Identifier
from iblds.errors import InvalidInputError, SettingsError, quoted
from iblds.features.targets import checked_number

_MAX_WAITING = 100_000


@dataclass(frozen=True)
class Horizon:
    """The field to forecast, and how far ahead."""

    field: str
    span: int
    """The distance ahead: in milliseconds if `is_timed`, and otherwise in records."""
    is_timed: bool

    @classmethod
    def of(cls, text: str, field: str | None) -> "Horizon":
        """Parses the text of `--horizon`, which is a duration or a count of records."""
        is_timed = not text.strip().isdecimal()
        has_unit = text.strip()[-1:].isalpha()
        span = (parse_duration_seconds(text) or 0) * (1_000 * has_unit if is_timed else 1)
        if not 1 <= span <= (2**50 if is_timed else _MAX_WAITING):
            raise SettingsError(
                f"--horizon must be a span such as 1h, or a count of up to {_MAX_WAITING:,} "
                f"records, not {quoted(text)}"
            )
        return cls(field or "y", int(span), is_timed)


class Forecast(msgspec.Struct, array_like=True):
    """A forecast that waits for its true value.

    `due` is when that value is expected: a time in milliseconds, or a record number.
    """

    due: int
    x: dict[str, Any]
    examples: int
    """The number of examples that the model had learned when the forecast was made."""
    y: float | None = None
    radius: float | None = None
    lower: float | None = None
    id: Identifier | None = None


class Forecasts:
    """The queue of a stream's forecasts that wait for their true values.

    Each record gets a forecast at once. The first record that is at least one horizon later
    supplies the true value.
    """

    def __init__(self, horizon: Horizon, waiting: list[Forecast]) -> None:
        self.horizon, self.waiting = horizon, deque(waiting)

    def open(self, record: Example) -> tuple[Forecast, float]:
        """Returns a new forecast for the record, and the current value of the target field.

        The caller appends the forecast to `waiting` once the learner has accepted the record.
        """
        field, span, is_timed = self.horizon.field, self.horizon.span, self.horizon.is_timed
        value = checked_number(record.x.get(field) if record.y is None else record.y)
        if not is_timed:
            due = self.waiting[-1].due + 1 if self.waiting else span
        elif record.time_ms is None:
            raise InvalidInputError(
                "--horizon is a duration, but the record has no time: name the time field in "
                "--time, and in no other option"
            )
        else:
            due = record.time_ms + span
        return Forecast(due, record.x | {field: value}, 0, id=record.id), value

    def pop_due(self, new: Forecast) -> Iterator[Forecast]:
        """Removes and yields the forecasts whose true value comes with the record behind `new`.

        A forecast that is overdue by a whole horizon is dropped without a label, and so is one
        that is due far in the future. One time may be wrong, so the previous record must agree.
        """
        waiting, span = self.waiting, self.horizon.span
        while len(waiting) > _MAX_WAITING:
            waiting.popleft()
        now, previous = new.due - span, (waiting[-1] if waiting else new).due - span
        in_doubt = []
        while waiting:
            if (due := waiting[0].due) > now:
                if due <= max(now, previous) + 2 * span:
                    break
                waiting.popleft()
            elif now - due < span:
                yield waiting.popleft()
            elif previous - due >= span:
                waiting.popleft()
            elif now - previous >= 2 * span:  # all are overdue, by this record alone
                break
            else:
                in_doubt.append(waiting.popleft())
        waiting.extendleft(reversed(in_doubt))
