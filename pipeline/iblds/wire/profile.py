"""Profiles the fields of a sample of records, and advises on options that do not fit them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

from iblds.core.digits import FEW_VALUES, digits_of, have_width_of_ids, would_lose_digits
from iblds.core.missing import is_missing_number
from iblds.core.times import is_date
from iblds.core.values import as_category
from iblds.errors import listed, quoted
from iblds.notes import Note
from iblds.wire.fields import FieldMapping, FieldRole, Fields, fold_name, paths_to

# Checks that parse each value look at this many of them.
TYPED_VALUES = 200
_MAX_FIELDS, MAX_TEXT_LENGTH = 2_000, 100
_is_number = re.compile(r"[-+]?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?").fullmatch
_AMOUNT_MARKS = re.compile(r"[\s,%()$€£¥₹]")
_SHORT_BASE64 = re.compile(r"([A-Za-z0-9+/]{4}){0,5}[A-Za-z0-9+/]{2}([A-Za-z0-9+/]{2}|.=)")

BASE64_ADVICE = (
    "looks like a decimal in base64, which cannot be read without its schema: set Debezium's "
    "decimal.handling.mode to double, or the converter's schemas.enable to true"
)


@dataclass
class FieldValues:
    """The values that one field has in a sample, without its nulls."""

    values: list[Any] = field(default_factory=list)

    @cached_property
    def texts(self) -> list[str]:
        """The values that are not empty if all are text, and else no value."""
        is_text = all(isinstance(value, str) for value in self.values)
        return [text for text in self.values if text] if is_text else []

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(map(str, self.values))

    @cached_property
    def is_dates(self) -> bool:
        values = self.values[:TYPED_VALUES]
        dates = sum(isinstance(value, date) or bool(is_date(str(value))) for value in values)
        return dates > len(values) / 2

    @cached_property
    def has_fractions(self) -> bool:
        return any(isinstance(value, float) and value % 1 > 0 for value in self.values)

    @cached_property
    def numbers(self) -> list[float]:
        """The distinct numbers if the field holds numbers, even as text, and else none."""
        if any(isinstance(value, str) for value in self.values) and not self.is_numbers_as_text:
            return []
        return [float(text) for text in self.counts if _is_number(text)]

    @cached_property
    def digits(self) -> list[str]:
        """The distinct values if all that are not missing are whole numbers, and else none."""
        texts = [text for text in self.counts if not is_missing_number(text.strip())]
        digits = list(takewhile(bool, (digits_of(as_category(text)) or "" for text in texts)))
        return digits if len(digits) == len(texts) else []

    @cached_property
    def is_identifiers(self) -> bool:
        """Whether the values are whole numbers that name things, whatever the field is called.

        They would lose digits as numbers, or have the width of ids and recur in no order.
        """
        if would_lose_digits(digits := self.digits):
            return True
        return have_width_of_ids(digits) and sum(1 for _ in groupby(self.values)) > 2 * len(digits)

    @cached_property
    def is_numbers_as_text(self) -> bool:
        """Whether the values are measurements, of which some or all came as text.

        A marker such as N/A does not count against that, and neither does a stray word.
        """
        counts = {text: n for text, n in self.counts.items() if not is_missing_number(text.strip())}
        numbers = {text: count for text, count in counts.items() if _is_number(text)}
        is_varied = len(numbers) > FEW_VALUES
        is_measured = is_varied or not self.texts or any("." in text for text in numbers)
        min_share = 0.5 if is_varied else 0.9
        return (
            any(isinstance(value, str) for value in self.values)
            and is_measured
            and sum(numbers.values()) > min_share * sum(counts.values())
        )

    @cached_property
    def is_mostly_numbers(self) -> bool:
        """Whether most texts are numbers, with or without a currency or thousands marks."""
        texts = [text for text in self.texts if not is_missing_number(text)][:TYPED_VALUES]
        return sum(bool(_is_number(_AMOUNT_MARKS.sub("", t))) for t in texts) > len(texts) / 2

    @cached_property
    def is_base64(self) -> bool:
        texts = self.texts
        return all(map(_SHORT_BASE64.fullmatch, texts)) and any(t.endswith("=") for t in texts)


class RecordProfile:
    """The values of each field in a sample of flat records. Long texts are cut short."""

    def __init__(self, records: Iterable[Mapping[str, Any]]) -> None:
        self.fields: dict[str, FieldValues] = {}
        for record in records:
            for name, value in record.items():
                if (known := self.fields.get(name)) is None:
                    if len(self.fields) >= _MAX_FIELDS:
                        continue
                    known = self.fields[name] = FieldValues()
                if value is not None:
                    known.values.append(value[:MAX_TEXT_LENGTH] if type(value) is str else value)

    def advice(self, fields: Fields) -> Iterator[str]:
        """Yields a sentence for each option that names no field, and each field that needs one."""
        paths = {path for name in self.fields for path in paths_to(name)}
        for option, names in fields.names_by_option().items():
            for name in names:
                if fold_name(name) not in paths:
                    problem = f"--{option} names {quoted(name)}, which no record has had so far"
                    seen = listed(list(self.fields), 30)  # a list's words are among these names
                    yield Note.of(problem, full=f"{problem}; the fields seen are {seen}")
        role_of = FieldMapping(fields).role_of
        for name, values in self.fields.items():
            if role_of(name) is FieldRole.FEATURE and values.is_base64:
                yield f"{quoted(name)} is read as a category, and {BASE64_ADVICE}"
            elif role_of(name) is FieldRole.FEATURE and values.texts and values.is_numbers_as_text:
                yield f"{quoted(name)} holds numbers as text: name it in --numeric or --categorical"


class FieldAdviser:
    """Profiles the first records of a topic, and gives each piece of advice once."""

    _CHECKED_COUNTS = (3, 20, 200)

    def __init__(self, fields: Fields, advise: Callable[[str], None]) -> None:
        self._fields, self._advise = fields, advise
        self._records: list[Mapping[str, Any]] = []
        self._subjects: set[str] = set()
        self.is_sampling = True

    def add(self, flat: Mapping[str, Any]) -> None:
        self._records.append(flat)
        if len(self._records) in self._CHECKED_COUNTS:
            for advice in RecordProfile(self._records).advice(self._fields):
                if (subject := advice.partition(";")[0]) not in self._subjects:
                    self._subjects.add(subject)
                    self._advise(advice)
        if len(self._records) >= self._CHECKED_COUNTS[-1]:
            self._records, self.is_sampling = [], False
