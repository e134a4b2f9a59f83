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
from iblds.serving.intervals import Estimate
from iblds.serving.spread import EVEN_SPREAD, Spread

_MAX_WAITING = 100_000
# Two records that are out of order by less than this share of the horizon both get their labels.
_JITTER_SHARE = 0.01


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
    step_ms: int = 0
    """The time from the previous record to this one, which is negative if they are out of order."""
    weight: float = 1.0
    spread: Spread = EVEN_SPREAD
    quantiles: dict[str, float] | None = None

    def estimate(self) -> Estimate | None:
        if self.y is None:
            return None
        return Estimate(self.y, self.spread, self.radius, self.lower, self.quantiles)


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
        return Forecast(
            due, record.x | {field: value}, 0, id=record.id, weight=record.weight
        ), value

    def pop_due(self, new: Forecast) -> Iterator[tuple[Forecast, float]]:
        """Removes and yields the forecasts that the record behind `new` settles, with their labels.

        A record's time may be wrong. So a record supplies labels at once only if it keeps the
        stream's pace, and otherwise when the next record is not earlier. Of two records that are
        out of order, a forecast gets a label only if a third record shows that the other is wrong.
        """
        waiting = self.waiting
        while len(waiting) > _MAX_WAITING:
            waiting.popleft()
        if not waiting:
            return
        if not self.horizon.is_timed:
            yield from self._labelled_by(new)
            return
        previous = waiting[-1]
        new.step_ms = new.due - previous.due
        two_steps_ms = previous.step_ms + new.step_ms
        if self._is_out_of_order(new):
            if two_steps_ms >= 0 or previous.step_ms <= 0:  # else `new` is behind two records
                waiting.pop()
        elif new.step_ms >= 0:
            if two_steps_ms < 0:  # the record before `previous` is ahead of two records
                previous.step_ms = 0
            yield from self._labelled_by(previous)
            if new.step_ms == previous.step_ms:
                yield from self._labelled_by(new)

    def _labelled_by(self, record: Forecast) -> Iterator[tuple[Forecast, float]]:
        """Pops what is due by a record's time, and drops what is overdue by a whole horizon."""
        waiting, span = self.waiting, self.horizon.span
        now, value = record.due - span, record.x[self.horizon.field]
        while waiting:
            oldest = waiting[0]
            # After a clock was set back, the older forecasts would hold up all later ones.
            is_from_future = oldest.due > now + 2 * span and record.step_ms >= 0
            if is_from_future or self._is_out_of_order(oldest) or oldest.due <= now - span:
                waiting.popleft()
            elif oldest.due <= now:
                yield waiting.popleft(), value
            else:
                break

    def _is_out_of_order(self, record: Forecast) -> bool:
        return -record.step_ms > _JITTER_SHARE * self.horizon.span
