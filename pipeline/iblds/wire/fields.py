"""Maps the fields of a user's record, in a table or on a topic, to features, label, id and time."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from enum import Enum, auto
from functools import lru_cache, partial
from math import inf
from typing import Any

import msgspec

from iblds.core.digits import may_name_quantity
from iblds.core.events import Example
from iblds.core.missing import is_missing_number
from iblds.core.nested import flatten, length_field_of
from iblds.core.text_fields import TEXT_MARK, field_of, is_text_name
from iblds.core.times import is_date, is_date_format, is_timestamp, milliseconds_of
from iblds.core.values import Identifier, as_text, is_decimal, is_short_whole_number
from iblds.core.weights import UNIT_WEIGHT, checked_weight
from iblds.errors import InvalidInputError, SettingsError, listed, quoted
from iblds.limits import Limits
from iblds.settings import setting
from iblds.wire.markers import Marker, MarkerSet, is_word
from iblds.wire.time_fields import time_in_field, time_value

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MAX_CACHED_NAMES = 10_000
_MAX_CATEGORY_LENGTH = Limits().max_text
_LIST_POSITION = re.compile(r"\.\d+(?=[.\[]|$)")
# Debezium adds these to a flattened change. They describe the change, and not the row.
_is_change_metadata = re.compile(
    r"__(op|deleted|ts_[mun]s|(source|transaction)_\w+|table|collection|schema|db|name|connector"
    r"|version|snapshot|sequence|lsn|txId|xmin|scn|(change|commit)_lsn|file|pos|row|gtid|ord|rs)"
).fullmatch
is_entity_feature = re.compile(
    r".+\.(log_count_.+|log_seconds_since_(last|first)|label_(rate|mean)_\d+[mhdy]|last_label"
    r"|log_lift_1y|.+_z_score)"
).fullmatch
_PATH_SEPARATOR = re.compile(r"[.\[]")


@dataclass(frozen=True)
class Fields:
    """The options that give a record's fields their roles.

    Names match in any letter case. A nested field's name is its dotted path.
    """

    label: str | None = setting(None, "The field or column that holds the label.")
    id: str | None = setting(None, "The field or column that identifies a record.")
    ignore: tuple[str, ...] = setting((), "Fields to leave out, separated by commas.")
    categorical: tuple[str, ...] = setting((), "Fields whose numbers are categories.")
    numeric: tuple[str, ...] = setting((), "Fields whose texts are numbers.")
    time: str | None = setting(None, "The field with the time. Its hour and weekday are features.")
    missing: tuple[str, ...] = setting(
        (), "Values that mean no value, such as -200. FIELD=VALUE holds for one field."
    )
    date_format: str | None = setting(
        None, "How times are written, where that is ambiguous: such as %d/%m/%Y, or spreadsheet."
    )
    text: tuple[str, ...] = setting((), "Fields of free text, whose words hybrid learns from.")
    weight: str | None = setting(
        None, "The field that says how much each example counts. It is not a feature."
    )

    def __post_init__(self) -> None:
        self.markers()
        if both := find_name(self.text, self.numeric):
            raise SettingsError(f"{quoted(both)} is in both --text and --numeric: choose one")
        for option in ("label", "id", "time", "categorical", "text") if self.weight else ():
            if both := find_name([self.weight or ""], self.names_by_option().get(option, ())):
                raise SettingsError(
                    f"{quoted(both)} is in both --weight and --{option}: choose one"
                )
        if self.date_format and not is_date_format(self.date_format):
            raise SettingsError(
                "--date-format takes a pattern with a year, such as %d/%m/%Y, or %s or "
                f"spreadsheet, not {quoted(self.date_format)}"
            )

    def of_labels(self, id: str | None, time: str | None) -> "Fields":
        """Returns the options for the records of labels, which have no features."""
        return replace(
            self, id=id, time=time, ignore=(), categorical=(), numeric=(), text=(), weight=None
        )

    def markers(self) -> list[Marker]:
        return list(map(Marker.parse, self.missing))

    def names_by_option(self) -> dict[str, tuple[str, ...]]:
        """Returns the names of fields that each option holds."""
        roles = {"label": self.label, "id": self.id, "time": self.time, "weight": self.weight}
        lists = {"ignore": self.ignore, "categorical": self.categorical, "numeric": self.numeric}
        lists["text"] = self.text
        marked = tuple(marker.field for marker in self.markers() if marker.field)
        return {o: (name,) for o, name in roles.items() if name} | lists | {"missing": marked}

    def words_for_missing(self, name: str) -> MarkerSet:
        """Returns a field's markers that are not numbers, and so must not decide its kind."""
        return MarkerSet(name, paths_to(name), filter(is_word, self.markers()))


class FieldRole(Enum):
    """What a field is used for. From CATEGORY to TEXT_AND_CATEGORY, an option sets its kind."""

    FEATURE = auto()
    CATEGORY = auto()
    NUMBER = auto()
    TEXT = auto()
    TEXT_AND_CATEGORY = auto()
    LABEL = auto()
    ID = auto()
    TIME = auto()
    TIME_PART = auto()
    STREAM = auto()
    WEIGHT = auto()
    IGNORED = auto()


TEXT_ROLES = (FieldRole.TEXT, FieldRole.TEXT_AND_CATEGORY)
FEATURE_ROLES = (FieldRole.FEATURE, FieldRole.CATEGORY, FieldRole.NUMBER, *TEXT_ROLES)
_ROLES_WITH_MARKERS = (*FEATURE_ROLES, FieldRole.LABEL)


class ParsedRecord(msgspec.Struct, gc=False):
    """A record's features, label, id, time, stream and weight."""

    x: dict[str, Any]
    y: Any = None
    id: Identifier | None = None
    time: datetime | None = None
    stream: Any = None
    time_part: str | None = None
    """The name of a field that is nested in the time's field."""
    weight: Any = None
    """The weight is checked only when it is used, since a query needs none."""
    weight_field: str | None = None
    """The field that --weight names, if the record must have it."""

    @property
    def time_ms(self) -> int | None:
        return milliseconds_of(self.time) if self.time else None

    def example(self) -> Example:
        return Example(self.x, self.y, self.id, time_ms=self.time_ms, weight=self.checked_weight())

    def checked_weight(self) -> float:
        if self.weight_field is None:
            return UNIT_WEIGHT if self.weight is None else checked_weight(self.weight)
        what, weight = f"the field {quoted(self.weight_field)} of --weight", self.weight
        if weight is None:
            raise InvalidInputError(f"{what} is missing")
        if type(weight) is str:
            with suppress(ValueError):
                weight = float(weight)
        return checked_weight(weight, what)


class FieldMapping:
    """Parses flat records by the roles of their fields."""

    def __init__(
        self,
        fields: Fields,
        exact_roles: Mapping[str, FieldRole] | None = None,
        *,
        stream: str | None = None,
    ) -> None:
        """`exact_roles` overrules the options, for columns whose exact names are known."""
        self._exact_roles = exact_roles or {}
        # These roles hold for a field and for everything that is nested in it.
        self._kinds = dict.fromkeys(map(fold_name, fields.numeric), FieldRole.NUMBER)
        self._kinds |= dict.fromkeys(map(fold_name, fields.categorical), FieldRole.CATEGORY)
        for name in map(fold_name, fields.text):
            is_category = find_name([name], fields.categorical)
            self._kinds[name] = FieldRole.TEXT_AND_CATEGORY if is_category else FieldRole.TEXT
        self._kinds |= dict.fromkeys(map(fold_name, fields.ignore), FieldRole.IGNORED)
        named = {
            FieldRole.STREAM: stream,
            FieldRole.TIME: fields.time,
            FieldRole.WEIGHT: fields.weight,
        }
        named |= {FieldRole.ID: fields.id, FieldRole.LABEL: fields.label}
        self._roles = {fold_name(name): role for role, name in named.items() if name}
        self._markers = fields.markers()
        self.markers_of = lru_cache(_MAX_CACHED_NAMES)(self._markers_of)
        self.changes_features = bool(self._kinds or fields.time or fields.missing or fields.weight)
        self._weight = fields.weight
        self._time = fields.time or ""
        self._place_time = partial(_place_time, fields.date_format)
        placers = _PLACERS | {FieldRole.TIME: self._place_time}
        self._placers = _Placers(self.role_of, placers)
        self._placers_in_x = _Placers(self._role_of_feature, placers)

    def parts(self, flat: Mapping[str, Any]) -> ParsedRecord:
        """Parses a whole record. A date is left out, unless it is the time."""
        parts, placers = ParsedRecord({}), self._placers
        x, parts.weight_field = parts.x, self._weight
        for name, value in (self._blanked(flat) if self._markers else flat).items():
            if place := placers[name]:
                place(parts, name, value)
            elif type(value) is not str:
                if not isinstance(value, date):
                    x[name] = value
            # A date starts with a digit or holds a space, which is far quicker to tell.
            elif (value >= ":" and " " not in value) or not is_date(value):
                x[name] = value
        if parts.time_part:
            self._place_nested_time(parts, parts.time_part, flat)
        return parts

    def features(self, x: Mapping[str, Any]) -> dict[str, Any]:
        """Applies the options to features that are already set apart, as in our own messages."""
        return self.parts_of_features(x).x

    def parts_of_features(self, x: Mapping[str, Any], weight: float | None = 1.0) -> ParsedRecord:
        """`weight` is the message's own, which holds unless `x` has the field of --weight."""
        parts, placers = ParsedRecord({}), self._placers_in_x
        flat, parts.weight, parts.weight_field = flatten(x), weight, self._weight
        for name, value in (self._blanked(flat) if self._markers else flat).items():
            if place := placers[name]:
                place(parts, name, value)
            elif not isinstance(value, date):
                parts.x[name] = value
        if parts.time_part:
            self._place_nested_time(parts, parts.time_part, flat)
        return parts

    def role_of(self, name: str) -> FieldRole:
        if role := self._exact_roles.get(name) or self._roles.get(fold_name(name)):
            return role
        is_in_label = any(self._roles.get(path) is FieldRole.LABEL for path in paths_to(name))
        return FieldRole.IGNORED if is_in_label else self._role_of_feature(name)

    def _place_nested_time(self, parts: ParsedRecord, part: str, flat: Mapping[str, Any]) -> None:
        name = part[: len(self._time)]
        self._place_time(parts, name, time_value(flat, name))

    def _blanked(self, flat: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.markers_of(name).blank(value) for name, value in flat.items()}

    def _markers_of(self, name: str) -> MarkerSet:
        applies = self.role_of(name) in _ROLES_WITH_MARKERS and not is_entity_feature(name)
        return MarkerSet(name, paths_to(name), self._markers if applies else ())

    def _role_of_feature(self, name: str) -> FieldRole:
        if (named_role := self._roles.get(fold_name(name))) in (FieldRole.TIME, FieldRole.WEIGHT):
            return named_role
        of_time, _, suffix = fold_name(name).rpartition(".")
        if suffix in ("hour", "weekday") and self._roles.get(of_time) is FieldRole.TIME:
            return FieldRole.FEATURE  # the relay has derived these from the time
        if is_entity_feature(name) and self._kinds.get(fold_name(name)) is None:
            return FieldRole.FEATURE  # it does not share the kind of its entity
        if self._time and fold_name(self._time) in paths_to(name)[2:]:
            return FieldRole.TIME_PART
        kinds = (self._kinds[path] for path in paths_to(name) if path in self._kinds)
        role = next(kinds, FieldRole.IGNORED if _is_change_metadata(name) else FieldRole.FEATURE)
        if is_text_name(name):  # the relay has marked it
            return role if role is FieldRole.IGNORED else FieldRole.FEATURE
        is_of_list = name.endswith(".length") or length_field_of(name)
        return FieldRole.FEATURE if role in TEXT_ROLES and is_of_list else role


def fold_name(name: str) -> str:
    return name.strip().casefold()


def paths_to(name: str) -> list[str]:
    """Returns the names that cover a field, closest first: `items.0.sku`, `items.sku`, `items`."""
    name = fold_name(field_of(name))
    ends = [len(name), *reversed([step.start() for step in _PATH_SEPARATOR.finditer(name)])]
    return [path for end in ends for path in (name[:end], _LIST_POSITION.sub("", name[:end]))]


def find_name(wanted: Iterable[str], names: Collection[str]) -> str | None:
    """Returns the first of `wanted` that is among `names`, as `names` spells it.

    Where `names` has several spellings of that name, the exact one is chosen.
    """
    by_folded: dict[str, str] = {}
    for name in wanted:
        if name in names:
            return name
        by_folded = by_folded or {fold_name(other): other for other in names}
        if fold_name(name) in by_folded:
            return by_folded[fold_name(name)]
    return None


def missing_field_error(option: str, name: str, flat: Mapping[str, Any]) -> InvalidInputError:
    """Returns the error for a record with no value in the field that an option names."""
    if find_name([name], flat):
        return InvalidInputError(f"the field {quoted(name)} of {option} is null")
    return InvalidInputError(
        f"{option} names {quoted(name)}, but the fields are {listed(list(flat)) or 'none'}"
    )


Placer = Callable[[ParsedRecord, str, Any], None]


class _Placers(dict[str, Placer | None]):
    """Maps a field name to the function that stores its value in a `ParsedRecord`.

    It is filled on demand. A plain feature maps to None.
    """

    def __init__(
        self, role_of: Callable[[str], FieldRole], by_role: Mapping[FieldRole, Placer]
    ) -> None:
        self._role_of, self._by_role = role_of, by_role

    def __missing__(self, name: str) -> Placer | None:
        if len(self) >= _MAX_CACHED_NAMES:
            self.clear()
        return self.setdefault(name, self._by_role.get(self._role_of(name)))


def is_whole_float(value: object) -> bool:
    """Tells whether a value is an integer that was saved as a float, as pandas does after a gap."""
    return type(value) is float and value.is_integer() and abs(value) < 2**53


def _place_id(parts: ParsedRecord, name: str, value: Any) -> None:
    if type(value) is not str and type(value) is not int and value is not None:
        if not is_whole_float(value):
            raise InvalidInputError(f"the id must be text or an integer, not {quoted(value)}")
        value = int(value)
    parts.id = value


def category_of(name: str, value: Any) -> Any:
    """Returns a value of a field of --categorical as text."""
    if type(value) is str and value >= ":" and " " not in value:  # neither a number nor a date
        return value
    if isinstance(value, date):
        value = value.isoformat()
    elif isinstance(value, int | float) and abs(value) < inf:
        value = as_text(value)
    if not isinstance(value, str):
        return value
    # Without the mark, a model would leave a timestamp out, and might take a number for a quantity.
    if is_short_whole_number(value):
        return f"@{value}" if may_name_quantity(name) else value
    return f"@{value}" if is_timestamp(value) or is_decimal(value.strip()) else value


def _place_time(date_format: str | None, parts: ParsedRecord, name: str, value: Any) -> None:
    if moment := time_in_field(name, value, date_format):
        parts.time = moment
        parts.x[name + ".hour"] = moment.hour
        parts.x[name + ".weekday"] = WEEKDAYS[moment.weekday()]


def _place_category(parts: ParsedRecord, name: str, value: Any) -> None:
    parts.x[name] = category_of(name, value)


def _place_text(parts: ParsedRecord, name: str, value: Any) -> None:
    if isinstance(value, str | int | float) and value == value:
        parts.x.setdefault(name + TEXT_MARK, as_text(value))


def _place_text_and_category(parts: ParsedRecord, name: str, value: Any) -> None:
    _place_text(parts, name, value)
    is_long = isinstance(value, str) and len(value) > _MAX_CATEGORY_LENGTH
    _place_category(parts, name, None if is_long else value)


def _place_number(parts: ParsedRecord, name: str, value: Any) -> None:
    try:
        parts.x[name] = float(value) if type(value) is str else value
    except ValueError:
        if not is_missing_number(value.strip()):
            raise InvalidInputError(
                f"the field {quoted(name)} of --numeric holds {quoted(value)}, which is no number"
            ) from None
        parts.x[name] = None


_PLACERS: dict[FieldRole, Placer] = {
    FieldRole.CATEGORY: _place_category,
    FieldRole.NUMBER: _place_number,
    FieldRole.TEXT: _place_text,
    FieldRole.TEXT_AND_CATEGORY: _place_text_and_category,
    FieldRole.LABEL: lambda parts, name, value: setattr(parts, "y", value),
    FieldRole.ID: _place_id,
    FieldRole.TIME_PART: lambda parts, name, value: setattr(parts, "time_part", name),
    FieldRole.STREAM: lambda parts, name, value: setattr(parts, "stream", value),
    FieldRole.WEIGHT: lambda parts, name, value: setattr(parts, "weight", value),
    FieldRole.IGNORED: lambda parts, name, value: None,
}
