"""Finds a number that stands for "no reading", such as -200 or 9999."""

from collections.abc import Mapping

import numpy as np

from iblds.core.values import as_text
from iblds.job.inference.proposal import Guess, Proposal, Sample
from iblds.wire.profile import FieldValues

_MIN_COUNT, _MIN_SHARE = 5, 0.005
_MIN_OTHER_VALUES = 20
# A marker lies this many times the range of the other values away from them.
_MIN_GAP, _MIN_GAP_OF_USUAL_MARKER = 3, 0.5


def guess_markers(events: Sample, labels: Sample | None, known: Proposal) -> Guess | None:
    """Proposes --missing for each field with a lone frequent value that is far from the rest."""
    names = known.kinds.get("numbers", ())
    fields = {name: events.fields[name] for name in names if name in events.fields}
    if known.value("task") == "regression" and (label := known.value("label")):
        fields[label] = (labels or events).fields.get(label, FieldValues())
    found = [f"{name}={as_text(marker)}" for name, marker in _markers(fields).items()]
    reason = "a lone frequent value far from the rest; take it out if it is a real reading"
    return Guess(found, reason, False) if found else None


def _markers(fields: Mapping[str, FieldValues]) -> dict[str, float]:
    """A source uses one marker for all fields, so one that is clear in any field counts in all."""
    gaps = {name: _frequent_extremes(field) for name, field in fields.items()}
    markers = {
        value
        for of_field in gaps.values()
        for value, gap in of_field.items()
        if gap >= (_MIN_GAP_OF_USUAL_MARKER if _is_usual_marker(value) else _MIN_GAP)
    }
    return {name: value for name in gaps for value in gaps[name] if value in markers}


def _frequent_extremes(field: FieldValues) -> dict[float, float]:
    """Returns the least and the greatest value if frequent, each with its relative gap.

    0 is never a marker, since it is the usual amount of many things.
    """
    values = np.unique(field.numbers)
    if len(values) <= _MIN_OTHER_VALUES:
        return {}
    low, high = np.quantile(values[1:-1], [0.05, 0.95])
    gaps = {float(values[0]): values[1] - values[0], float(values[-1]): values[-1] - values[-2]}
    min_count = max(_MIN_COUNT, _MIN_SHARE * len(field.values))
    return {
        value: float(gap / (high - low))
        for value, gap in gaps.items()
        if value and sum(field.counts[t] for t in _spellings(value)) >= min_count
    }


def _spellings(value: float) -> set[str]:
    return {as_text(value), *(f"{value:.{digits}f}" for digits in (1, 2, 3)), str(value)}


def _is_usual_marker(value: float) -> bool:
    return value < 0 or set(as_text(value)) <= {"9", "."}
