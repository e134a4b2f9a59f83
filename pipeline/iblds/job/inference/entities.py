"""Finds the entities: fields that name one of many things which recur, such as cards or shops."""

from iblds.core.names import is_entity_name
from iblds.job.inference.ids import MIN_SHARE_DISTINCT
from iblds.job.inference.proposal import Guess, Proposal, Sample
from iblds.job.inference.times import holds_times
from iblds.wire.fields import FieldRole
from iblds.wire.keys import KEY
from iblds.wire.profile import TYPED_VALUES, FieldValues

# With fewer values, a plain category says as much. Where labels come at once, hybrid's own fading
# statistics of a category are current, and serve more values.
_MIN_VALUES, _MIN_VALUES_WITH_PROMPT_LABELS = 20, 100
# Among millions of cards, only a few recur within a sample.
_MIN_REPEATS = 20
_MAX_ENTITIES = 4
_MAX_MEAN_BLANKS = 2


def guess_entities(events: Sample, known: Proposal, *, has_late_labels: bool) -> Guess | None:
    """Prefers a field that is named like an entity, and then the one with the most values."""
    ids = events.fields.get(known.value("id") or "")
    repeated_events = len(ids.values) - len(ids.counts) if ids else 0
    min_values = _MIN_VALUES if has_late_labels else _MIN_VALUES_WITH_PROMPT_LABELS
    candidates = {
        name: field
        for name, field in events.fields.items()
        if known.role_of(name) in (FieldRole.FEATURE, FieldRole.CATEGORY)
        and name not in (KEY, known.value("label_time"))
        and _has_enough_values(name, field, min_values)
        and _recurs(field, repeated_events)
        and (_names_things(name, field) or known.role_of(name) is FieldRole.CATEGORY)
    }
    names = sorted(candidates, key=lambda n: (not is_entity_name(n), -len(candidates[n].counts)))
    reason = "their values recur, so their earlier events and labels become features"
    return Guess(sorted(names[:_MAX_ENTITIES]), reason) if names else None


def _has_enough_values(name: str, field: FieldValues, min_values: int) -> bool:
    """If one value has most events, such as the home country, its history adds little."""
    if len(field.counts) < _MIN_VALUES or is_entity_name(name):
        return len(field.counts) >= _MIN_VALUES
    return len(field.counts) >= min_values and max(field.counts.values()) < 0.75 * len(field.values)


def _recurs(field: FieldValues, repeated_events: int) -> bool:
    distinct, count = len(field.counts), len(field.values) - repeated_events
    recurring = sum(uses > 1 for uses in field.counts.values()) - repeated_events
    is_recurring = distinct < MIN_SHARE_DISTINCT * count and recurring > 1
    return is_recurring or recurring >= _MIN_REPEATS


def _names_things(name: str, field: FieldValues) -> bool:
    if field.is_dates or field.is_base64 or field.has_fractions or holds_times(name, field):
        return False
    if field.is_identifiers or (field.digits and is_entity_name(name)):
        return True
    texts = field.texts[:TYPED_VALUES]
    blanks = sum(text.count(" ") for text in texts)
    return bool(texts) and not field.is_mostly_numbers and blanks < _MAX_MEAN_BLANKS * len(texts)
