"""Converts events and labels to the keys and numbers that the kernel takes."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from math import asinh, nan
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from iblds.core.missing import is_missing
from iblds.core.nested import length_field_of
from iblds.core.values import Target, as_category, as_text, label_key
from iblds.entities.spec import ANY_STREAM, EntitySpec, Record, stream_key
from iblds.limits import MAX_MAGNITUDE
from iblds.search.arrays import Doubles, Ints
from iblds.wire.fields import find_name, fold_name, is_entity_feature

# Each numeric field adds a z-score to every entity, so more entities get fewer numeric fields.
_Z_SCORE_BUDGET, _MIN_NUMBERS, _MAX_NUMBERS = 12, 3, 6
_AMOUNT_WORDS = ("amount", "price", "value", "total", "cost", "quantity")
_MAX_CLASSES = 1_000
_NUMBER_TYPES = frozenset({int, float})


class Encoder:
    """Encodes numbers and labels, and remembers which number fields and classes it has met."""

    def __init__(self, spec: EntitySpec) -> None:
        self.spec = spec
        self.numbers: list[str] = []
        self.classes: list[str] = []
        self.max_numbers = min(
            max(_Z_SCORE_BUDGET // len(spec.entities), _MIN_NUMBERS), _MAX_NUMBERS
        )
        default = spec.default_label
        self.default_value = asinh(float(default or 0)) if spec.task == "regression" else 0.0

    def admit_numbers(self, xs: Sequence[Record]) -> int:
        """Adds the first event's new numeric fields, up to `max_numbers`.

        Returns the index of the next event that has a new one, or else the number of events.
        """
        if len(self.numbers) >= self.max_numbers:
            return len(xs)
        known, first_events = set(map(fold_name, self.numbers)), {}
        for name in set[str]().union(*xs):
            if _may_be_number(name) and fold_name(name) not in known:
                types = list(map(type, map(dict.get, xs, repeat(name))))
                if indexes := [types.index(kind) for kind in _NUMBER_TYPES if kind in types]:
                    first_events[name] = min(indexes)
        new = sorted((name for name in first_events if not first_events[name]), key=_amounts_first)
        self.numbers += new[: self.max_numbers - len(self.numbers)]
        return min(filter(None, first_events.values()), default=len(xs))

    def numbers_of(self, xs: Sequence[Record]) -> Doubles:
        """Returns the inverse sinh of each number, which limits outliers as a logarithm would."""
        numbers = np.empty((len(xs), len(self.numbers)))
        for column, name in enumerate(self.numbers):
            numbers[:, column] = [
                value if type(value) in _NUMBER_TYPES and abs(value) <= MAX_MAGNITUDE else nan
                for value in _column(xs, name)
            ]
        return np.arcsinh(numbers)

    def labels(self, labels: Iterable[Target]) -> Doubles:
        """Returns each label's value for the sums, and its code. Both are rounded to 32 bits."""
        if self.spec.task == "regression":
            codes = np.arcsinh(np.array(list(labels), float))
            pairs = np.column_stack([codes - self.default_value, codes])
        else:
            keys = list(map(label_key, labels))
            by_key = {key: self._encode_class(key) for key in dict.fromkeys(keys)}
            pairs = np.array(list(map(by_key.__getitem__, keys)), float).reshape(-1, 2)
        return pairs.astype(np.float32).astype(float)

    def _encode_class(self, key: str) -> tuple[float, float]:
        spec, classes = self.spec, self.classes
        if key not in classes and len(classes) < _MAX_CLASSES:
            classes.append(key)
        if spec.default_label is not None:
            is_positive = key != label_key(spec.default_label)
        elif spec.positive is not None:
            is_positive = key == label_key(spec.positive)
        else:
            is_positive = key == "1" if classes[0] == "1" else key != classes[0]
        return is_positive, classes.index(key) if key in classes else nan


def entity_keys(
    fields: Sequence[str], xs: Sequence[Record], streams: Sequence[str | None] | None
) -> Ints:
    """Returns the key of each event's stream, followed by those of its entities."""
    keys = np.empty((len(xs), 1 + len(fields)), np.int64)
    keys[:, 0] = list(map(stream_key, streams)) if streams else ANY_STREAM
    for column, name in enumerate(fields, 1):
        keys[:, column] = keys_in_streams(entity_hashes(name, _column(xs, name)), keys[:, 0])
    return keys


def keys_in_streams(hashes: Ints, streams: Ints) -> Ints:
    return np.where(hashes, (hashes ^ streams) | 1, 0)


def entity_hashes(field: str, values: Iterable[Any]) -> Ints:
    """Hashes the values of a field in their canonical spelling. A missing value gives 0."""
    seed, values = xxh3_64_intdigest(fold_name(field).encode()), list(values)
    texts = (v if type(v) is str else "" if v is None else as_text(v) for v in values)
    hashes = [
        0
        if len(text) < 5 and is_missing(text)
        else xxh3_64_intdigest(text.encode(errors="surrogatepass"), seed)
        for text in map(as_category, texts)
    ]
    return np.array(hashes, np.uint64).view(np.int64)


def _column(xs: Sequence[Record], name: str) -> list[Any]:
    """Returns a field's values, whatever the letter case of its name."""
    try:
        return [x[name] for x in xs]
    except KeyError:
        spellings = [key for key in set[str]().union(*xs) if find_name([name], [key])]
        return [next((x[key] for key in spellings if key in x), None) for x in xs]


@lru_cache(maxsize=10_000)
def _may_be_number(name: str) -> bool:
    return not (name.endswith(".hour") or length_field_of(name) or is_entity_feature(name))


def _amounts_first(name: str) -> tuple[bool, str]:
    return not any(word in fold_name(name) for word in _AMOUNT_WORDS), fold_name(name)
