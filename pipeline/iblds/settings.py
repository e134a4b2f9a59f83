"""Settings are dataclass fields with a description, from which options and docs are made."""

from dataclasses import field, fields
from typing import Any, TypeVar

from iblds.errors import SettingsError

T = TypeVar("T")


def setting(default: T, description: str, *, least: float | None = None) -> T:
    return field(default=default, metadata={"description": description, "least": least})


def check_ranges(settings: Any) -> None:
    for declared in fields(settings):
        least, value = declared.metadata.get("least"), getattr(settings, declared.name)
        if least is not None and value is not None and not value >= least:
            raise SettingsError(f"{declared.name} must be at least {least}, not {value}")
