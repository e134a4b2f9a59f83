"""Builds settings objects from options, as Python keywords or a job file give them."""

import dataclasses
import tomllib
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, get_origin

import msgspec

from iblds.core.values import as_text, plain
from iblds.errors import SettingsError, quoted
from iblds.lookups.spec import split_lookups, with_path
from iblds.settings import read_settings_text

S = TypeVar("S")

# The relay applies its lists to each event, and the learner then applies its own.
LISTS_OF_BOTH_STAGES = ("ignore", "categorical", "numeric", "missing", "text")


@dataclasses.dataclass(frozen=True)
class OptionsFile:
    """A TOML file of options. Top-level keys are for every command, and a table is for one."""

    path: Path
    shared: dict[str, Any]
    tables: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, path: Path) -> "OptionsFile":
        try:
            document = tomllib.loads(read_settings_text(path))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            problem = str(error).replace("Cannot overwrite a value", "a key is given twice")
            raise SettingsError(f"{path}: {problem}") from None
        except ValueError:
            raise SettingsError(f"{path}: a number does not fit in 64 bits") from None
        except RecursionError:
            raise SettingsError(f"{path}: options are nested two levels deep at most") from None
        tables = {name: table for name, table in document.items() if isinstance(table, dict)}
        shared = {key: value for key, value in document.items() if key not in tables}
        for options in (shared, *tables.values()):
            if "lookup" in options:
                options["lookup"] = _lookups_beside(path, options["lookup"])
        return cls(path, _underscored(shared), {n: _underscored(t) for n, t in tables.items()})

    @property
    def is_job(self) -> bool:
        """Whether the file describes a job, and is not merely a file of options."""
        return "relay" in self.tables or "events_topic" in self.shared

    def options_of(self, command: str) -> dict[str, Any]:
        return self.shared | self.tables.get(command, {})

    def options_with_job(self, command: str) -> dict[str, Any]:
        """Returns the options of a command that stands for the whole job, as `evaluate` does."""
        return (self.job_options() if self.is_job else self.shared) | self.tables.get(command, {})

    def job_options(self) -> dict[str, Any]:
        """Returns the options of the relay and the learner together, which define the job."""
        of_learner, of_relay = self.options_of("learn"), self.options_of("relay")
        options = of_learner | self.tables.get("relay", {})
        for key in options.keys() & LISTS_OF_BOTH_STAGES:
            names = [*as_names(of_relay.get(key, ())), *as_names(of_learner.get(key, ()))]
            options[key] = list(dict.fromkeys(names))
        return options


def is_options_file(path: str | PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".toml"


def option_names(*settings_types: type) -> list[str]:
    return [field.name for kind in settings_types for field in dataclasses.fields(kind)]


def build_settings(settings_type: type[S], options: Mapping[str, Any]) -> S:
    """Builds a settings dataclass from those options that it has. None means the default."""
    values = {}
    for field in dataclasses.fields(settings_type):  # type: ignore[arg-type]
        value: Any = plain(options.get(field.name))
        if value is None:
            continue
        if get_origin(field.type) is tuple:
            value = as_names(value, field.name)
        elif field.type == str | None and isinstance(value, int | float):
            value = as_text(value)  # such as positive=True, horizon=24, or a column's name
        elif isinstance(value, float) and value.is_integer() and field.type in (int, int | None):
            value = int(value)  # TOML reads 1e6 as a float
        values[field.name] = value
    try:
        return msgspec.convert(values, settings_type, dec_hook=lambda kind, value: kind(value))
    except msgspec.ValidationError as error:
        raise SettingsError(str(error).replace("$.", "")) from None


def check_option_names(names: Collection[str], known: list[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        hint = "".join(
            f": did you mean {name}?" for name in get_close_matches(unknown[0], known, 1)
        )
        raise SettingsError(f"there is no option {quoted(unknown[0])}{hint}")


def as_names(value: Any, option: str = "") -> list[str]:
    """Returns field names from a collection of them, or from text with commas between them."""
    if not isinstance(value, Collection) or isinstance(value, str):
        value = split_lookups(str(value)) if option == "lookup" else str(value).split(",")
    return [name for item in value if (name := str(item).strip())]


def _lookups_beside(file: Path, value: object) -> list[str]:
    """A relative path in a job file starts at that file's folder."""
    try:
        return [with_path(text, file.parent.joinpath) for text in as_names(value, "lookup")]
    except SettingsError as error:
        raise SettingsError(f"{file}: {error}") from None


def _underscored(options: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in options.items()}
