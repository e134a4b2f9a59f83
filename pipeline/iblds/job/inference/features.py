"""Sorts the remaining fields into numbers, categories, text, and fields that are left out."""

from collections.abc import Sequence

from iblds.core.digits import are_quantities
from iblds.core.names import ID_WORDS, is_code_name, last_word
from iblds.core.nested import length_field_of
from iblds.errors import quoted
from iblds.job.inference.ids import ENOUGH_VALUES, MIN_SHARE_DISTINCT
from iblds.job.inference.leaks import Leak
from iblds.job.inference.proposal import Guess, Proposal, Sample
from iblds.job.inference.prose import is_free_text
from iblds.job.inference.times import holds_times
from iblds.notes import Note
from iblds.wire.fields import TEXT_ROLES, FieldRole
from iblds.wire.keys import KEY
from iblds.wire.profile import BASE64_ADVICE, FieldValues

_REASONS = {"categorical": "numbers that are codes", "numeric": "numbers that come as text"}
_REASONS["text"] = "free text, whose words hybrid reads"
_GIVEN_KINDS = {FieldRole.CATEGORY: "categories", FieldRole.NUMBER: "numbers"}
_GIVEN_KINDS |= dict.fromkeys(TEXT_ROLES, "text")


def sort_features(events: Sample, proposal: Proposal, leaks: Sequence[Leak] = ()) -> None:
    """Fills in the proposal's kinds, and extends the options that list fields."""
    mirrors = {leak.name: f"CHECK: {leak.evidence}" for leak in leaks if leak.is_mirror}
    added: dict[str, list[str]] = {"ignore": [], "categorical": [], "numeric": [], "text": []}
    unclaimed = proposal.unclaimed(events)
    for name, field in events.fields.items():
        kind = None if name in unclaimed else _GIVEN_KINDS.get(proposal.role_of(name))
        if name == KEY or not (kind or name in unclaimed):
            continue
        if length := length_field_of(name):
            name, kind = length.removesuffix(".length"), "lists of words"
        elif kind is None and name not in {*events.categories, *mirrors} and is_free_text(field):
            kind = "text"
            added["text"].append(name)
        elif name in events.categories:
            kind = kind or "categories"
        elif kind is None and (reason := _why_left_out(name, field) or mirrors.get(name)):
            proposal.left_out[name] = reason
            proposal.dates += [name] * field.is_dates
            added["ignore"].append(name)
            continue
        if kind is None:
            kind, option = _kind_of(name, field)
            if option:
                added[option].append(name)
        if kind == "text" and _stays_a_category(name, field, proposal):
            added["categorical"].append(name)
        if name not in proposal.kinds.setdefault(kind, []):
            proposal.kinds[kind].append(name)
    for option, names in added.items():
        if names:
            given, known = proposal.value(option) or (), proposal.options.get(option, Guess(None))
            reason = _REASONS.get(option, known.reason)
            if option == "categorical" and (
                texts := set(names) & {*proposal.kinds.get("text", ())}
            ):
                reason = (
                    f"{reason}, and " * (len(names) > len(texts))
                    + "texts that recur, so each whole text is a category too"
                )
            proposal.options[option] = Guess([*given, *names], reason, known.is_sure)
    _mark_leaks(proposal, leaks)


def _stays_a_category(name: str, field: FieldValues, proposal: Proposal) -> bool:
    """A text whose values recur is a category too, so that the other learners do not lose it."""
    is_named = proposal.role_of(name) is FieldRole.TEXT_AND_CATEGORY
    return bool(field.texts) and not is_named and not _why_left_out(name, field)


def _mark_leaks(proposal: Proposal, leaks: Sequence[Leak]) -> None:
    features = {name for names in proposal.kinds.values() for name in names}
    doubts = [
        f"{leak.name} is kept, but {leak.evidence}: add it if it is known only after the outcome"
        if leak.name in features
        else f"{leak.name} mirrors the label: take it out if it is known before the outcome"
        for leak in leaks
        if leak.name in features or proposal.left_out.get(leak.name, "").startswith("CHECK")
    ]
    if doubts:
        proposal.options["ignore"] = Guess(proposal.value("ignore"), "; ".join(doubts), False)


def _why_left_out(name: str, field: FieldValues) -> str | None:
    if field.is_base64:
        return f"it {BASE64_ADVICE}"
    if field.is_dates or holds_times(name, field):
        return "a date or a time, which would never be seen again"
    is_text = bool(field.texts) and not field.is_mostly_numbers
    is_name = is_text or (last_word(name) in ID_WORDS and not field.has_fractions)
    is_name = is_name or field.is_identifiers
    count = len(field.values)
    if is_name and count >= ENOUGH_VALUES and len(field.counts) > MIN_SHARE_DISTINCT * count:
        reason = "nearly every value is new"
        return Note.of(reason, full=f"{reason}, such as {quoted(field.values[0])}")
    return None


def _kind_of(name: str, field: FieldValues) -> tuple[str, str | None]:
    """Returns the field's kind, and the option that has to name the field for that, if any."""
    if not field.values:
        return "null so far", None
    types = set(map(type, field.values))
    has_text, has_numbers = bool(types & {str, bool}), bool(types & {int, float})
    if field.is_identifiers or (is_code_name(name) and not field.has_fractions):
        has_digits = has_numbers or bool(field.digits) or field.is_numbers_as_text
        return "categories", "categorical" if has_digits else None
    if not has_text:
        return "numbers", None
    if field.texts and field.digits and not any("." in text for text in field.texts):
        if are_quantities(name, field.digits):
            return "numbers", "numeric"
        return "categories", "categorical" if field.is_numbers_as_text else None
    if field.is_numbers_as_text:
        return "numbers", "numeric"
    return "categories", "categorical" if has_numbers else None
