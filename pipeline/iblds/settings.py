"""Settings are dataclass fields with a description, from which options and docs are made."""

import os
import re
from dataclasses import field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_cache_path

from iblds.errors import SettingsError, quoted

T = TypeVar("T")


def setting(
    default: T, description: str, *, least: float | None = None, most: float | None = None
) -> T:
    metadata = {"description": description, "least": least, "most": most}
    return field(default=default, metadata=metadata)


def cache_folder() -> Path:
    """For compiled kernels, downloaded data sets and Kafka's artifacts."""
    return Path(os.environ.get("IBLDS_CACHE_DIR") or user_cache_path("iblds"))


def check_ranges(settings: Any) -> None:
    for declared in fields(settings):
        least, value = declared.metadata.get("least"), getattr(settings, declared.name)
        if least is not None and value is not None and not value >= least:
            raise SettingsError(f"{declared.name} must be at least {least}, not {value}")
        most = declared.metadata.get("most")
        if most is not None and value is not None and not value <= most:
            raise SettingsError(f"{declared.name} must be at most {most:,}")


def storable(settings: Any) -> Any:
    """A limit of twenty digits means none, and msgpack holds 64 bits."""
    huge = (name for name, value in vars(settings).items() if type(value) is int and value >= 2**63)
    return replace(settings, **dict.fromkeys(huge, 2**63 - 1))


def check_name(option: str, name: str) -> None:
    """For what becomes the name of a topic or a group, or a part of one."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", name):
        raise SettingsError(
            f"{option} may hold up to 200 letters, digits, '.', '_' and '-', not {quoted(name)}"
        )
