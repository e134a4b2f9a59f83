"""Parses `--lookup SOURCE:FIELD`, and names the fields that a lookup adds."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Self

import msgspec

from iblds.errors import SettingsError, listed, quoted
from iblds.wire.fields import Fields, fold_name, paths_to

MAX_LOOKUPS = 16
_TOPIC_MARK = "topic:"
# A path may hold colons and commas. The part after the last colon holds no slash or backslash.
_OPTION = re.compile(
    r"(?P<source>.+):(?P<field>@?[^:/\\=@]+)(=(?P<key>@?[^:=@]+))?(@(?P<time>[^:=]+))?"
)
_ITEM_OF_LIST = re.compile(r"(.+?:[^:,/\\]+|.+)(?:,|$)")
_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
_FILE_SUFFIXES = re.compile(
    r"(?i)(\.(csv|tsv|tab|txt|dat|data|arff|json|jsonl|ndjson|parquet|pq|xlsx?|gz|bz2|xz|zst|zip))+$"
)


class Lookup(msgspec.Struct, frozen=True, omit_defaults=True):
    """One table, and the field of the events that holds its key."""

    source: str
    field: str
    key: str | None = None
    """The table's key column, if the option names it."""
    time: str | None = None
    """The column that says from when a row holds, if the option names it."""
    name: str = ""
    """The looked-up fields are nested in this name."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _OPTION.fullmatch(text.strip())
        if not match or not match["field"].strip() or match["source"].strip() == "-":
            raise SettingsError(
                "--lookup takes SOURCE:FIELD, a topic or a file and the events' field with its "
                f"key, such as customers.csv:customer_id, not {quoted(text)}"
            )
        return cls(**{part: value.strip() for part, value in match.groupdict().items() if value})

    def __str__(self) -> str:
        key = f"={self.key}" if self.key else ""
        time = f"@{self.time}" if self.time else ""
        return f"{self.source}:{self.field}{key}{time}"

    @property
    def topic(self) -> str | None:
        """The topic's name, or None for a file.

        Only the spelling decides, and not which files exist, so a job means the same everywhere.
        """
        name = self.source.removeprefix(_TOPIC_MARK)
        is_file = name == self.source and _FILE_SUFFIXES.search(name)
        return name if _TOPIC_NAME.fullmatch(name) and not is_file else None

    @property
    def table(self) -> str:
        """The name of the file, or the last part of a topic such as `shop.public.customers`."""
        name = _FILE_SUFFIXES.sub("", self.topic or PureWindowsPath(self.source).name)
        last = re.sub(r"\.v\d+$", "", name).rpartition(".")[2] if self.topic else name
        return re.sub(r"[.\[]", "_", last) or "table"

    @property
    def portable(self) -> Self:
        """The lookup without its file's folder and format, which may change."""
        return msgspec.structs.replace(self, source=self.topic or f"./{self.table}")

    @property
    def own_key_names(self) -> list[str]:
        """The names of the key column that the option itself implies."""
        last = self.field.rpartition(".")[2]
        return [self.key] if self.key else [self.field, self.field.replace(".", "_"), last]

    @property
    def usual_key_names(self) -> list[str]:
        """The usual names of a key column, for a table with none of `own_key_names`."""
        return [] if self.key else ["id", f"{self.table.removesuffix('s')}_id", "_id", "key"]

    def advice_on_key(self, columns: list[str]) -> str:
        return f"name one of {listed(columns)} as in --lookup {self.source}:{self.field}=KEY"

    def covers(self, name: str) -> bool:
        """Tells whether the name is that of a looked-up field."""
        return fold_name(name).startswith(f"{fold_name(self.name)}.")

    def options_in(self, fields: Fields) -> Fields:
        """Returns the options that concern the table, with the table's own names for its fields."""
        start = len(self.name) + 1
        return _renamed(fields, lambda name: name.strip()[start:] if self.covers(name) else None)


def parse_lookups(texts: Iterable[str]) -> tuple[Lookup, ...]:
    """Parses the options, and names each lookup after its table, plus its field if ambiguous."""
    parsed = list(dict.fromkeys(map(Lookup.parse, texts)))
    if len(parsed) > MAX_LOOKUPS:
        raise SettingsError(f"--lookup takes {MAX_LOOKUPS} tables at most")
    uses, lookups = Counter(fold_name(lookup.table) for lookup in parsed), list[Lookup]()
    for lookup in parsed:
        name = lookup.table
        if uses[fold_name(name)] > 1 or fold_name(name) in paths_to(lookup.field):
            name = f"{name}_by_{lookup.field.replace('.', '_')}"
        lookups.append(lookup := msgspec.structs.replace(lookup, name=name))
        for earlier in lookups[:-1]:
            if fold_name(earlier.name) == fold_name(name):
                raise SettingsError(f"--lookup {earlier} and {lookup} would add the same names")
            if lookup.covers(earlier.field):
                raise SettingsError(f"--lookup {earlier} must come after {lookup}")
    return tuple(lookups)


def split_lookups(text: str) -> list[str]:
    """Splits a list at its commas, but not at those within a path."""
    return _ITEM_OF_LIST.findall(text)


def with_path(text: str, change: Callable[[Path], object]) -> str:
    """Returns the option with another path, if it names a file by a relative one."""
    lookup = Lookup.parse(text)
    if lookup.topic or PureWindowsPath(lookup.source).anchor or lookup.source.startswith("~"):
        return text
    moved = msgspec.structs.replace(lookup, source=str(change(Path(lookup.source))))
    return f"./{moved}" if moved.topic else str(moved)


def is_looked_up(name: str, lookups: Iterable[Lookup]) -> bool:
    return any(lookup.covers(name) for lookup in lookups)


def of_events(fields: Fields, lookups: Sequence[Lookup]) -> Fields:
    """Returns the options without the looked-up names, which the events themselves lack."""
    return _renamed(fields, lambda name: None if is_looked_up(name, lookups) else name, fields)


def of_tables(fields: Fields, lookups: Sequence[Lookup]) -> Fields:
    """Returns the options that name looked-up fields, and no others."""
    named = _renamed(fields, lambda name: name if is_looked_up(name, lookups) else None)
    return replace(named, missing=tuple(f"{n}={value}" for n, value in named.markers() if n))


def _renamed(
    fields: Fields, rename: Callable[[str], str | None], others: Fields | None = None
) -> Fields:
    """Renames the fields in each list, and drops those for which `rename` gives None."""

    def renamed(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(filter(None, map(rename, names)))

    missing = [
        text if name == marker.field else f"{name}={marker[1]}"
        for text, marker in zip(fields.missing, fields.markers(), strict=True)
        for name in (renamed([marker.field]) if marker.field else [marker.field])
    ]
    return replace(
        others or Fields(date_format=fields.date_format),
        ignore=renamed(fields.ignore),
        categorical=renamed(fields.categorical),
        numeric=renamed(fields.numeric),
        text=renamed(fields.text),
        missing=tuple(missing),
    )
