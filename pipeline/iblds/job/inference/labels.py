"""Finds the field with the label, or proposes that the arrival of a record is the label."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from iblds.core.names import (
    ID_WORDS,
    LABEL_NAMES,
    is_amount_name,
    is_label_name,
    last_word,
)
from iblds.core.values import as_category, as_label, as_text, label_key
from iblds.errors import SettingsError, listed
from iblds.job.inference.label_candidates import MAX_CLASSES, holds_quantity, likeliest_label
from iblds.job.inference.leaks import Labelled
from iblds.job.inference.proposal import Guess, Proposal, Sample
from iblds.notes import Note
from iblds.serving.decision import EXAMPLES_TO_CLOSE_CLASSES, class_totals, rare_class
from iblds.wire.fields import FEATURE_ROLES, find_name, fold_name
from iblds.wire.keys import KEY
from iblds.wire.profile import FieldValues, RecordProfile

_MAX_CLASS_IMBALANCE = 10
_MIN_ROWS_OF_ONE_CLASS = 20


def guess_labels(
    events: Sample, labels: Sample | None, known: Proposal, *, is_offline: bool
) -> dict[str, Guess]:
    source = labels or events
    fields = source.fields
    if source.updates:
        fields = RecordProfile([*source.records, *source.updates]).fields
    if given := known.value("label"):
        guess: Guess | None = Guess(given)
    elif labels is None:
        guess = _label_among_events(events, fields, known, is_offline)
    else:
        guess = _label_among_labels(events, labels, known)
    if labels and guess is None:
        return _label_on_arrival(events, labels, known)
    if guess is None:
        return {"label": Guess(None, "no field is named like one; or give labels_topic", False)}
    if guess.value is None:
        return {"label": guess}
    label = str(guess.value)
    field = fields.get(find_name([label], fields) or "", FieldValues())
    guesses = {"label": guess} | _target(label, field, known)
    guesses |= _undated_label(label, events, labels, known) or _default_label(label, events, labels)
    return (
        guesses if is_offline else guesses | _two_classes(field, Proposal(guesses | known.options))
    )


def _label_among_events(
    events: Sample, fields: dict[str, FieldValues], known: Proposal, is_offline: bool
) -> Guess | None:
    """Takes a field that is named like a label, and else the likeliest one.

    A job would learn and serve a wrong guess until someone noticed, so it only gets a suggestion.
    """
    candidates = {
        name: field
        for name, field in fields.items()
        if name not in (KEY, known.value("label_time")) and known.role_of(name) in FEATURE_ROLES
    }
    if guess := _named_label(candidates):
        return guess
    is_whole = events.total <= len(events.records) + len(events.updates)
    guess = likeliest_label(candidates, is_number=_is_regression(known), is_whole_source=is_whole)
    if guess is None or is_offline:
        return guess
    advice = f"run init again with --label, perhaps {guess.value}, or with --labels-topic"
    return Guess(None, f"no field is named like a label: {advice}", False)


def _label_among_labels(events: Sample, labels: Sample, known: Proposal) -> Guess | None:
    if known.value("label_on_arrival"):
        return None
    varied = _varied_fields(labels, known)
    if guess := _named_label(varied):
        return guess
    amounts = _new_amounts(events, labels, known)
    if _is_regression(known):
        return _first_of(amounts or list(varied), varied) if varied else None
    # Few labels mean that only one outcome is reported, whatever else its record says.
    if not _is_dense(events, labels):
        return None
    classes = [name for name in varied if _has_few_values(varied[name]) and name not in amounts]
    # A field that the events have too is a copy, and a name such as `minutes` says what is meant.
    names = sorted(
        [*classes, *amounts], key=lambda n: (bool(events.spelling_of(n)), not is_amount_name(n))
    )
    return _first_of(names, varied) if names else None


def _varied_fields(labels: Sample, known: Proposal) -> dict[str, FieldValues]:
    roles = (KEY, known.value("label_id"), known.value("label_time"))
    return {n: f for n, f in labels.fields.items() if n not in roles and len(f.counts) > 1}


def _new_amounts(events: Sample, labels: Sample, known: Proposal) -> list[str]:
    """Returns the labels' fields of amounts, but for those that the events have too."""
    return [
        name
        for name, field in _varied_fields(labels, known).items()
        if holds_quantity(name, field)
        and last_word(name) not in ID_WORDS
        and not events.spelling_of(name)
    ]


def _is_regression(known: Proposal) -> bool:
    return bool(known.value("horizon")) or known.value("task") == "regression"


def _named_label(fields: dict[str, FieldValues]) -> Guess | None:
    if usual := find_name(LABEL_NAMES, fields):
        return Guess(usual)
    # Beside `x`, `y` is a coordinate.
    if (usual := find_name(["y"], fields)) and not find_name(["x"], fields):
        return Guess(usual)
    named = [n for n in fields if is_label_name(n) and _has_few_values(fields[n])]
    return _first_of(named[::-1], fields) if named else None


def _first_of(names: list[str], fields: dict[str, FieldValues]) -> Guess:
    values = sorted({as_text(value) for value in fields[names[0]].values})
    reason = f"its values are {listed(values) or 'all null so far'}"
    if holds_quantity(names[0], field := fields[names[0]]):
        reason = f"its values run from {min(field.numbers):g} to {max(field.numbers):g}"
    rivals = f"; it could also be {listed(names[1:])}" * (len(names) > 1)
    note = Note.of(f"its values suit a label{rivals}", full=reason + rivals)
    return Guess(names[0], note, len(names) == 1)


def _target(label: str, field: FieldValues, known: Proposal) -> dict[str, Guess]:
    has_fractions = field.has_fractions or any(number % 1 for number in field.numbers)
    if has_fractions or _is_regression(known):
        return {"task": Guess("regression", "the label is a measurement")}
    if (
        not known.value("task")
        and holds_quantity(label, field)
        and not _numbers_classes(label, field)
    ):
        reason = f"the label has {len(field.numbers):,} different whole numbers"
        return {"task": Guess("regression", reason, is_amount_name(label))}
    positive = rare_class(field.values)
    return {"positive": Guess(positive, "the rare class")} if positive else {}


def _two_classes(field: FieldValues, known: Proposal) -> dict[str, Guess]:
    """Names the classes if many labels have two, so that the job refuses a third value."""
    counts = Counter(map(as_text, field.values))
    for name in map(known.value, ("default_label", "positive")):
        if name is not None:
            counts[as_text(name)] += 2  # a class that an option names is no lone value
    classes = class_totals(counts)
    if len(classes) != 2 or len(field.values) < EXAMPLES_TO_CLOSE_CLASSES or _is_regression(known):
        return {}
    return {"classes": Guess(sorted(classes), "any other label is a dead letter")}


def _numbers_classes(label: str, field: FieldValues) -> bool:
    """Numbered classes count up from 0 or 1, and have no tail of rare values as amounts do."""
    numbers, counts = field.numbers, field.counts.values()
    is_numbering = min(numbers) in (0, 1) and max(numbers) - min(numbers) + 1 == len(numbers)
    is_even = max(counts) < _MAX_CLASS_IMBALANCE * min(counts)
    return last_word(label) == "class" or (is_numbering and is_even and not is_amount_name(label))


def _label_on_arrival(events: Sample, labels: Sample, known: Proposal) -> dict[str, Guess]:
    doubts = [f"{labels.name} is empty"] * (not labels.records)
    if _is_dense(events, labels):
        doubts.append("most events get such a record, so it may hold an outcome")
    few = [name for name, field in _varied_fields(labels, known).items() if _has_few_values(field)]
    if varied := list(dict.fromkeys([*few, *_new_amounts(events, labels, known)])):
        either = listed(varied).replace(", ", " or ")
        doubts.append(f"if {either} tells outcomes apart, give it as label instead")
    arrival = as_label(str(known.value("label_on_arrival") or True))
    opposite = int(not arrival) if type(arrival) is int and arrival in (0, 1) else arrival is False
    reason = "; ".join(doubts) or "no field looks like a label"
    if known.value("label_on_arrival") is None and known.value("default_label") in ("0", "1"):
        arrival = 1 - int(known.value("default_label"))
    return {
        "label_on_arrival": Guess(arrival, reason, not doubts),
        "default_label": Guess(opposite, "the label of an event that gets no such record"),
        "positive": Guess(as_text(arrival), "the class whose precision and recall are reported"),
    }


def _undated_label(
    label: str, events: Sample, labels: Sample | None, known: Proposal
) -> dict[str, Guess]:
    """A class that never has a label time was never reported, so it is the default label."""
    if labels or not (label_time := known.value("label_time")):
        return {}
    by_class = defaultdict[str, set[bool]](set)
    for record in events.records:
        if record.get(label) is not None:
            by_class[as_text(record[label])].add(record.get(label_time) in (None, ""))
    undated = [name for name, is_undated in by_class.items() if is_undated == {True}]
    if len(undated) != 1 or len(by_class) < 2:
        return {}
    return {"default_label": Guess(as_label(undated[0]), f"its rows have no {label_time}")}


def _default_label(label: str, events: Sample, labels: Sample | None) -> dict[str, Guess]:
    at_first, later = (
        FieldValues([record[label] for record in records if record.get(label) is not None])
        for records in (events.records, events.updates)
    )
    if labels is None and later.values and len(at_first.values) == len(events.records) > 0:
        ((usual, _),) = at_first.counts.most_common(1)
        if later.counts.keys() - {usual}:
            reason = "rows start with it, so each waits for an update that changes it"
            return {"default_label": Guess(as_label(usual), reason, False)}
    if labels:
        is_sparse = labels.total < events.total / 2
    else:
        is_sparse = len(at_first.values) + len(later.values) < len(events.records) / 2
    doubt = "most events have no label: give the one that this means, if any"
    return {"default_label": Guess(None, doubt, False)} if is_sparse else {}


def check_first_labels_are_final(table: Sample, label: str) -> None:
    """Refuses a table whose rows start with one class, and get any other by an update.

    Without a default label an event's first label counts, so a job would learn that class alone.
    """
    name = table.spelling_of(label) or label
    at_first, later = (
        Counter(label_key(as_text(row[name])) for row in rows if row.get(name) is not None)
        for rows in (table.records, table.updates)
    )
    if (
        len(at_first) == 1
        and at_first.total() >= _MIN_ROWS_OF_ONE_CLASS
        and later.keys() - at_first
    ):
        usual = next(as_text(row[name]) for row in table.records if row.get(name) is not None)
        raise SettingsError(
            f"the rows of {table.name} start with {name} = {usual}, and only updates change it, so "
            f"the job would learn one class: add --default-label {usual}, and a wait in --after"
        )


def labelled_events(events: Sample, labels: Sample | None, known: Proposal) -> Iterator[Labelled]:
    """Yields the features of each sampled event, with the label that the sample has for it."""
    id, label_id, label, arrival, default = map(
        known.value, ("id", "label_id", "label", "label_on_arrival", "default_label")
    )
    by_id = {
        as_category(str(record.get(label_id))): record.get(label, arrival)
        for record in (labels.records if labels else ())
    }
    names = known.unclaimed(events).keys() - {KEY}
    for event in events.records:
        y = by_id.get(as_category(str(event.get(id)))) if labels else event.get(label)
        yield {n: value for n, value in event.items() if n in names}, default if y is None else y


def is_usual_label_name(name: str) -> bool:
    return fold_name(name) in LABEL_NAMES


def _has_few_values(field: FieldValues) -> bool:
    return len(field.counts) <= MAX_CLASSES


def _is_dense(events: Sample, labels: Sample) -> bool:
    return labels.total > events.total / 2
