"""Declares and validates settings.

A setting is a dataclass field with a description, from which its command-line option and its
documentation are generated.
"""

import os
import re
from dataclasses import field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_cache_path

from iblds.errors import SettingsError, quoted

T = TypeVar("T")

# The encodings that are told from a file's content.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def setting(
    default: T, description: str, *, minimum: float | None = None, maximum: float | None = None
) -> T:
    """Declares a dataclass field with help text and optional bounds for `check_ranges`."""
    metadata = {"description": description, "minimum": minimum, "maximum": maximum}
    return field(default=default, metadata=metadata)


def cache_folder() -> Path:
    """Returns the folder that caches compiled kernels, data sets and Kafka downloads."""
    return Path(os.environ.get("IBLDS_CACHE_DIR") or user_cache_path("iblds"))


def read_settings_text(path: Path) -> str:
    """Reads a file of settings. PowerShell saves one as UTF-16, and Notepad may as Windows-1252."""
    if (data := path.read_bytes()).isascii() and b"\0" not in data:
        return path.read_text("ascii")  # chardet would add a tenth of a second to each command
    import chardet

    return path.read_text(chardet.detect(data, include_encodings=ENCODINGS)["encoding"] or "utf-8")


def check_ranges(settings: Any) -> None:
    """Raises `SettingsError` if a field of a settings dataclass is outside its declared bounds."""
    for declared in fields(settings):
        minimum, value = declared.metadata.get("minimum"), getattr(settings, declared.name)
        if minimum is not None and value is not None and not value >= minimum:
            raise SettingsError(f"{declared.name} must be at least {minimum}, not {value}")
        maximum = declared.metadata.get("maximum")
        if maximum is not None and value is not None and not value <= maximum:
            raise SettingsError(f"{declared.name} must be at most {maximum:,}")


def storable(settings: Any) -> Any:
    """Returns a copy of the settings with each integer capped at the 64 bits that msgpack holds.

    A larger limit means "unlimited" in practice, so the cap changes nothing.
    """
    huge = (name for name, value in vars(settings).items() if type(value) is int and value >= 2**63)
    return replace(settings, **dict.fromkeys(huge, 2**63 - 1))


def check_name(option: str, name: str) -> None:
    """Raises `SettingsError` unless `name` can be used in a topic or consumer group name."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", name):
        raise SettingsError(
            f"{option} may hold up to 200 letters, digits, '.', '_' and '-', not {quoted(name)}"
        )
