"""Finds the field with an event's time, the field with a label's time, and their date format."""

from datetime import UTC, datetime, time
from statistics import median

from iblds.core.names import ID_WORDS, TIME_WORDS, words_of
from iblds.core.time_reading.formats import fitting_formats
from iblds.core.time_reading.numbers import SPREADSHEET, UNIX
from iblds.core.time_reading.texts import UnreadableTimeError
from iblds.core.times import as_number, read_time, read_time_as_written
from iblds.errors import listed, quoted
from iblds.job.inference.proposal import Guess, Proposal, Sample
from iblds.wire.fields import FieldRole, find_name
from iblds.wire.profile import TYPED_VALUES, FieldValues
from iblds.wire.time_fields import time_value

# A number counts as a time only if it falls between these two, when read as one.
_EARLIEST, _LATEST = datetime(2001, 9, 9, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
_MIN_SHARE_PRESENT = 0.9
# A list or an object that holds a time has a field with one of these names.
_TIME_PARTS = ("2", "seconds", "_seconds", "epochSecond", "minute")


def guess_times(
    events: Sample, labels: Sample | None, known: Proposal, *, needs_time: bool
) -> dict[str, Guess]:
    """A file has no record timestamps, so with `needs_time` a plain date is better than nothing."""
    given = known.value("date_format")
    nested = {
        n: f for n, f in nested_times(events).items() if known.role_of(n) is FieldRole.FEATURE
    }
    of_events = _time_fields(events, known.unclaimed(events) | nested, given)
    if labels is None:
        of_events.pop(known.value("label_time"), None)
    no_time = Guess(None, "no field holds the event's time, so the records' timestamps count")
    guesses = {"time": _choose(of_events, given, needs_time) or no_time}
    if labels:
        # A label's record often repeats its event's time, so its own time is the latest.
        latest_first = sorted(
            _time_fields(labels, labels.fields | nested_times(labels), given).items(),
            key=lambda item: -median(moment.timestamp() for moment in _moments(item[1], given)),
        )
        if guess := _choose(dict(latest_first), given, needs_time):
            guesses["label_time"] = guess
    return guesses


def guess_date_format(
    events: Sample, labels: Sample | None, known: Proposal, *, is_offline: bool
) -> dict[str, Guess]:
    """Chooses the one format that fits the times of both the events and the labels.

    Where it `is_offline`, a file of labels may have another.
    """
    name = known.value("time")
    columns = [(events, name), (labels or events, known.value("label_time") or name)]
    fitting = [
        formats
        for sample, name in columns
        if (found := find_name([name] if name else [], sample.fields))
        and (formats := fitting_formats(sample.fields[found].values))
    ]
    if not fitting:
        return {}
    formats = min(fitting, key=len)
    if len(formats) > 1:
        return {"date_format": Guess(None, _ambiguity("the time", formats), False)}
    differ = any(len(other) == 1 and _order(other[0]) != _order(formats[0]) for other in fitting)
    if differ and not (is_offline and labels):
        doubt = "the events' and the labels' dates are written differently: set --date-format"
        return {"date_format": Guess(None, doubt, False)}
    if formats[0] == SPREADSHEET:
        reason = "the times look like a spreadsheet's day numbers, counted from 1900"
        return {"date_format": Guess(SPREADSHEET, reason, False)}
    if formats[0] == UNIX:
        return {"date_format": Guess(UNIX, "the times count from 1970, and some are before 2001")}
    is_sure = all(len(other) == 1 for other in fitting)
    return {"date_format": Guess(formats[0], "no other format fits every date", is_sure)}


def only_date_format(sample: Sample, name: str) -> str | None:
    """Returns the format of a field's times, if they need one and just one fits."""
    formats = fitting_formats(sample.fields[name].values) if name in sample.fields else []
    return formats[0] if len(formats) == 1 else None


def holds_times(name: str, field: FieldValues, date_format: str | None = None) -> bool:
    if not field.values:
        return False
    if (number := as_number(field.values[0])) is None:
        is_other_text = isinstance(field.values[0], str) and not (field.is_dates or date_format)
        return not is_other_text and bool(_moments(field, date_format))
    words = set(words_of(name))
    if not (words & TIME_WORDS or (not words & ID_WORDS and number > 1e12)):
        return False
    return _are_plausible(_moments(field, date_format))


def nested_times(sample: Sample) -> dict[str, FieldValues]:
    """Returns the fields that hold a time as a list or an object, with those values."""
    paths = (name.rpartition(".") for name in sample.fields)
    found = {}
    for name in dict.fromkeys(
        parent for parent, _, part in paths if parent and part in _TIME_PARTS
    ):
        values = (time_value(record, name) for record in sample.records[:TYPED_VALUES])
        field = FieldValues([value for value in values if value is not None])
        if _are_plausible(_moments(field, None)):
            found[name] = field
    return found


def _time_fields(
    sample: Sample, fields: dict[str, FieldValues], date_format: str | None
) -> dict[str, FieldValues]:
    def is_present(name: str, field: FieldValues) -> bool:
        count = len(sample.records) if name in sample.fields else len(sample.records[:TYPED_VALUES])
        return len(field.values) > _MIN_SHARE_PRESENT * count

    return {n: f for n, f in fields.items() if is_present(n, f) and holds_times(n, f, date_format)}


def _choose(times: dict[str, FieldValues], given: str | None, needs_time: bool) -> Guess | None:
    # A date of birth, or of settlement, is not when the event happened.
    if exact := [name for name, field in times.items() if _has_time_of_day(field, given)]:
        formats = _formats(field := times[exact[0]], given)
        if len(formats) > 1 and not needs_time:
            return Guess(None, _ambiguity(f"{quoted(exact[0])} is left out, as it", formats), False)
        doubts = [f"it could also be {listed(exact[1:])}"] * (len(exact) > 1)
        if _lacks_zone(field.values[0], formats[0]):
            doubts.append("it has no zone, and is read as UTC; if it is not, leave this out")
        return Guess(exact[0], "; ".join(doubts) or "it is the only time", not doubts)
    if not times:
        return None
    doubt = f"{listed(list(times))} has no time of day"
    return Guess(next(iter(times)) if needs_time else None, doubt, False)


def _ambiguity(subject: str, formats: list[str | None] | list[str]) -> str:
    choices = " or ".join(map(str, formats))
    return f"{subject} may have the day or the month first: set --date-format to {choices}"


def _order(date_format: str) -> str:
    return "".join(letter for letter in date_format.lower() if letter in "dmy")


def _formats(field: FieldValues, given: str | None) -> list[str | None]:
    return [given] if given else [*fitting_formats(field.values)] or [None]


def _moments(field: FieldValues, given: str | None) -> list[datetime]:
    """Reads the first values by a format that fits. Returns none if one cannot be read."""
    date_format = _formats(field, given)[0]
    try:
        return [read_time(value, date_format) for value in field.values[:TYPED_VALUES]]
    except UnreadableTimeError:
        return []


def _are_plausible(moments: list[datetime]) -> bool:
    return bool(moments) and all(_EARLIEST < moment < _LATEST for moment in moments)


def _has_time_of_day(field: FieldValues, given: str | None) -> bool:
    return any(moment.time() != time() for moment in _moments(field, given))


def _lacks_zone(value: object, date_format: str | None) -> bool:
    is_typed = isinstance(value, datetime)  # Parquet and Avro store such a time as UTC
    return not is_typed and read_time_as_written(value, date_format).tzinfo is None
