"""Chooses the likeliest label among fields that are not named like one."""

from iblds.core.names import is_amount_name, is_code_name, may_name_outcome
from iblds.job.inference.proposal import Guess
from iblds.job.inference.times import holds_times
from iblds.wire.profile import FieldValues

MAX_CLASSES = 20
_MIN_ROWS_PER_CLASS = 10


def likeliest_label(
    fields: dict[str, FieldValues], *, is_number: bool, is_whole_source: bool
) -> Guess | None:
    """Tables have their label last or first, so other fields count only by their names."""
    plain = [n for n, field in fields.items() if not field.is_dates and not holds_times(n, field)]
    # A nested field or a list is rarely the label.
    names = [name for name in plain if "." not in name and "[" not in name] or plain
    if not names:
        return None
    last = Guess(names[-1], "it is the last field", False)
    if is_number:
        amounts = [name for name in names if holds_quantity(name, fields[name])]
        if not amounts or (fields[names[-1]].numbers and not is_code_name(names[-1])):
            return last
        return Guess(amounts[-1], "it is the last field of amounts", False)
    classes = [name for name in names if _holds_classes(name, fields)]
    if named := [name for name in classes if may_name_outcome(name)]:
        return Guess(named[-1], "it has few values, and a name like an outcome's", False)
    if names[-1] in classes or is_amount_name(names[-1]):
        return last
    varied = [name for name in names if len(fields[name].counts) > 1]
    # The sample may end before the second class, if that is rare or the rows are sorted.
    if varied == names[:-1] and not is_whole_source:
        return last
    for name, place in ((varied[-1], "last"), (varied[0], "first")) if varied else ():
        if name in classes:
            reason = f"it is the {place} field that varies, and {names[-1]} holds no classes"
            return Guess(name, reason, False)
    return last


def holds_quantity(name: str, field: FieldValues) -> bool:
    """Tells whether a field holds amounts or measurements, and not classes, codes or times."""
    if not field.numbers or holds_times(name, field):
        return False
    if any(number % 1 for number in field.numbers):
        return True
    is_varied = len(set(field.numbers)) > (2 if is_amount_name(name) else MAX_CLASSES)
    return is_varied and not is_code_name(name) and not field.is_identifiers


def _holds_classes(name: str, fields: dict[str, FieldValues]) -> bool:
    field = fields[name]
    count = len(field.counts)
    if count < 2 or field.has_fractions:
        return False
    if count <= MAX_CLASSES:
        return True
    # Many classes are believable where no other field is of their type.
    alike = [other for other in fields.values() if _type_of(other) == _type_of(field)]
    is_repeated = count * _MIN_ROWS_PER_CLASS <= len(field.values)
    return is_repeated and not is_code_name(name) and (len(alike) == 1 or not field.numbers)


def _type_of(field: FieldValues) -> tuple[bool, bool]:
    return bool(field.numbers), field.has_fractions
