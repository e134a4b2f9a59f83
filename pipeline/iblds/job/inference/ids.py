"""Finds the field that identifies an event, and the field by which a label names its event."""

from iblds.core.names import ID_WORDS, is_amount_name, last_word
from iblds.core.values import as_category
from iblds.errors import listed
from iblds.job.inference.proposal import Guess, Proposal, Sample
from iblds.job.inference.prose import is_prose
from iblds.job.inference.times import holds_times
from iblds.wire.fields import FieldRole, find_name, fold_name, is_whole_float
from iblds.wire.keys import KEY
from iblds.wire.profile import TYPED_VALUES, FieldValues

# Among fewer values than this, it says little that all of them differ.
ENOUGH_VALUES = 30
MIN_SHARE_DISTINCT = 0.9
_IS_UNIQUE = "it differs in every event"


def guess_ids(
    events: Sample, labels: Sample | None, known: Proposal, *, needs_id: bool
) -> dict[str, Guess]:
    """Without `needs_id`, a field is taken only if it looks like an id, and not like an amount."""
    usual = _usual_id(events, known)
    unique = [n for n, field in known.unclaimed(events).items() if _is_unique(n, field, events)]
    if not needs_id:
        unique = [name for name in unique if _looks_like_id(name, events)]
    if usual and (not unique or _is_unique(usual, events.fields[usual], events)):
        unique = [usual, *unique]
    unique = sorted(dict.fromkeys(unique), key=lambda name: (name != usual, _rank(name)))
    if given := known.value("id"):
        unique = [given]
    if not unique:
        return {"id": Guess(None, "no field differs in every event", False)}
    if labels and labels.records:
        return _matched_ids(events, labels, unique, usual)
    if unique[0] == usual:
        return {"id": Guess(usual)}
    is_clear = len(set(unique) - {KEY}) < 2 or _rank(unique[0]) < _rank(unique[1])
    return {"id": Guess(unique[0], _IS_UNIQUE, is_clear)}


def _usual_id(events: Sample, known: Proposal) -> str | None:
    """Returns the field named `id`, or else a frame's index, unless it has another role."""
    if name := events.spelling_of("id"):
        is_free = known.role_of(name) in (FieldRole.FEATURE, FieldRole.IGNORED, FieldRole.NUMBER)
        return name if is_free else None
    field = known.unclaimed(events).get(events.index or "")
    return events.index if field and _holds_ids(events.index or "", field) else None


def _matched_ids(
    events: Sample, labels: Sample, unique: list[str], usual: str | None
) -> dict[str, Guess]:
    """Chooses the pair of fields by which most sampled labels name a sampled event."""
    matches = {
        (id, label_id): len(_values(events, id) & _values(labels, label_id))
        for id in unique
        for label_id in sorted(labels.fields, key=lambda name: _rank(name, id))
        if len(labels.fields[label_id].counts) > len(labels.records) / 2
        and not is_amount_name(label_id)
    }
    if not any(matches.values()):
        label_id = labels.spelling_of(unique[0]) or min(labels.fields, key=_rank, default=KEY)
        doubt = "no sampled label names a sampled event"
        return {"id": Guess(unique[0], doubt, False), "label_id": Guess(label_id, doubt, False)}

    def strength(pair: tuple[str, str]) -> tuple[bool, int]:
        # A table of labels numbers its own rows, and those numbers are ids of events too.
        return bool(matches[pair]) and not _is_serial(labels, pair[1]), matches[pair]

    id, label_id = max(matches, key=strength)
    rivals = [
        name
        for name in labels.fields
        if matches.get((id, name)) and _values(labels, name) != _values(labels, label_id)
    ]
    reason = f"{matches[id, label_id]:,} sampled labels name a sampled event by it"
    reason += f"; it could also be {listed(rivals)}" * bool(rivals)
    return {
        "id": Guess(id, "" if id == usual else _IS_UNIQUE),
        "label_id": Guess(label_id, reason, not rivals),
    }


def _holds_ids(name: str, field: FieldValues) -> bool:
    """Whole numbers that were saved as floats are ids only under an id's name."""
    if last_word(name) in ID_WORDS and all(map(is_whole_float, field.values)):
        return True
    return {str, int}.issuperset(map(type, field.values))


def _is_unique(name: str, field: FieldValues, sample: Sample) -> bool:
    return (
        _holds_ids(name, field)
        and name not in sample.categories
        and len(field.counts) >= MIN_SHARE_DISTINCT * len(sample.records)
        and not (field.is_dates or field.is_base64 or is_prose(field))
        and not holds_times(name, field)
    )


def _looks_like_id(name: str, sample: Sample) -> bool:
    field = sample.fields[name]
    is_token = bool(field.texts) and not field.is_numbers_as_text
    is_token = is_token and not any(" " in text for text in field.texts[:TYPED_VALUES])
    return len(field.values) >= ENOUGH_VALUES and (is_token or last_word(name) in ID_WORDS)


def _is_serial(sample: Sample, name: str) -> bool:
    numbers = {n for n in sample.fields[name].values if type(n) is int or is_whole_float(n)}
    return bool(numbers) and max(numbers) - min(numbers) < 1.5 * sample.total


def _rank(name: str, same_as: str | None = None) -> tuple[bool, bool, bool, int]:
    """The likelier id sorts first."""
    is_other = same_as is None or fold_name(name) != fold_name(same_as)
    return is_other, last_word(name) not in ID_WORDS, name == KEY, name.count(".")


def ids_differ_in_case(events: Sample, id: str, labels: Sample, label_id: str) -> bool:
    """Tells whether most labels find their event only in another letter case.

    Two databases may write one UUID differently. Ids that only case keeps apart do not count.
    """
    ids, folded = _exact_values(events, id), _values(events, id)
    exact_matches = len(ids & _exact_values(labels, label_id))
    return len(ids) == len(folded) and len(folded & _values(labels, label_id)) > 2 * exact_matches


def _values(sample: Sample, name: str) -> set[str]:
    return set(map(str.lower, _exact_values(sample, name)))


def _exact_values(sample: Sample, name: str) -> set[str]:
    field = sample.fields.get(find_name([name], sample.fields) or "", FieldValues())
    return set(map(as_category, field.counts))
