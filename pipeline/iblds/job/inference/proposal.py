"""The input and the output of schema inference: a sample of records, and the proposed options."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from iblds.core.values import as_text
from iblds.errors import listed
from iblds.job.enrichment import Enrichment
from iblds.job.options import LISTS_OF_BOTH_STAGES
from iblds.notes import framed
from iblds.wire.fields import FieldMapping, FieldRole, Fields, find_name
from iblds.wire.profile import FieldValues, RecordProfile

MAX_SAMPLE_RECORDS = 20_000


@dataclass
class Sample:
    """The flattened records of one topic, file or frame that schema inference examines.

    A record key that holds an id is included as a field.
    """

    name: str
    total: int = 0
    """How many records the whole source has, as far as that is known."""
    records: list[Mapping[str, Any]] = field(default_factory=list)
    updates: list[Mapping[str, Any]] = field(default_factory=list)
    """Later states of database rows."""
    formats: set[str] = field(default_factory=set)
    categories: Collection[str] = ()
    """The fields that the source itself declares as categorical."""
    index: str | None = None
    """The field that was a data frame's index."""

    @cached_property
    def fields(self) -> dict[str, FieldValues]:
        return RecordProfile(self.records).fields

    def spelling_of(self, name: str) -> str | None:
        """Returns the field that an option names, which may differ in letter case."""
        return find_name([name], self.fields)


class Guess(NamedTuple):
    """The proposed value of one option, with the reason for it."""

    value: object
    """None where inference found no value."""
    reason: str = ""
    """Empty for what the user gave, and for a field with the usual name, such as `label`."""
    is_sure: bool = True


@dataclass
class Proposal:
    """The options that inference proposes, those that the user gave included."""

    options: dict[str, Guess] = field(default_factory=dict)
    kinds: dict[str, list[str]] = field(default_factory=dict)
    """The features, by their kind in words."""
    left_out: dict[str, str] = field(default_factory=dict)
    """For each field that is no feature, the reason."""
    dates: list[str] = field(default_factory=list)
    """Those of `left_out` that are dates. A model never gets a date, so this is no guess."""

    def value(self, option: str) -> Any:
        return self.options[option].value if option in self.options else None

    def role_of(self, name: str) -> FieldRole:
        """Returns the role that the options so far give to a field of the events."""
        return self._mapping().role_of(name)

    def unclaimed(self, sample: Sample) -> dict[str, FieldValues]:
        """Returns the sample's fields to which no option gives a role or a kind."""
        role_of = self._mapping().role_of
        return {n: v for n, v in sample.fields.items() if role_of(n) is FieldRole.FEATURE}

    def fields(self) -> Fields:
        lists: dict[str, Any] = {n: tuple(self.value(n) or ()) for n in LISTS_OF_BOTH_STAGES}
        roles = {
            name: self.value(name) for name in ("label", "id", "time", "date_format", "weight")
        }
        return Fields(**roles, **lists)

    def notes(self, options: Collection[str]) -> Iterator[str]:
        """Yields a line for each of these options that is a guess, and for the fields left out."""
        for name, (value, reason, is_sure) in self.options.items():
            if name in options and reason and value is not None:
                shown = listed(value) if isinstance(value, list) else as_text(value)  # type: ignore[arg-type]
                check = "" if is_sure else " (CHECK)"
                yield framed(f"guessed --{name.replace('_', '-')} {shown}{check}: ", reason)
            elif name in options and value is None and "--date-format" in reason:
                yield f"warning: {reason}"
        for name, reason in self.left_out.items():
            if name not in self.dates:
                yield framed(f"guessed --ignore {name}: ", reason)

    def label_doubts(self) -> list[str]:
        """Returns a sentence for a report, if the label is a doubtful guess."""
        label, reason, is_sure = self.options.get("label", Guess(None))
        if is_sure or not label:
            return []
        advice = ". If it is wrong, name the label in --label"
        return [framed(f"The label {label} is a guess: ", reason, advice)]

    def _mapping(self) -> FieldMapping:
        fields = self.fields()
        entities = Enrichment(tuple(self.value("entities") or ())).entity_fields
        fields = replace(fields, categorical=fields.categorical + entities)
        return FieldMapping(fields, stream=self.value("stream_field"))
