"""Writes logs to standard error as JSON or as `key=value` text, with secrets redacted."""

import json
import logging
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from iblds.errors import printable
from iblds.kafka.settings import redacted
from iblds.notes import in_full
from iblds.settings import setting

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


@dataclass(frozen=True)
class LogSettings:
    """The options for the level and the format of logs."""

    log_level: Literal["debug", "info", "warning"] = setting("info", "The lowest level to log.")
    log_format: Literal["json", "text"] | None = setting(
        None, "The log format. By default, text on a terminal and JSON elsewhere."
    )


class _Formatter(logging.Formatter):
    """Formats a log record as one line: its event name and its `extra` fields."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {"event": record.getMessage()}
        fields |= {
            name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES
        }
        fields = {name: _without_secrets(value) for name, value in fields.items()}
        level = "debug" if record.name == "librdkafka" else record.levelname.lower()
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            return json.dumps({"time": time, "level": level, **fields}, default=str)
        words = [f"{level}:", fields.pop("event"), *(f"{k}={v}" for k, v in fields.items())]
        return printable(" ".join(words))


def _without_secrets(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_without_secrets, value))
    return value if isinstance(value, int | float | None) else redacted(str(value))


def configure_logs(settings: LogSettings | None = None) -> None:
    """Sets up logging. Without settings it logs warnings as text, which suits one-off commands."""
    settings = settings or LogSettings("warning", "text")
    as_json = settings.log_format == "json" or not (settings.log_format or sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for package in ("iblds", "iblds_consumers", "iblds_cli"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
    # librdkafka logs a failed connection many times a second, so we log the consequences instead.
    is_debugging = settings.log_level == "debug"
    logging.getLogger("librdkafka").setLevel(logging.DEBUG if is_debugging else logging.CRITICAL)


def log_advice(advice: str) -> None:
    """Logs a warning that the options may not fit the records that arrive."""
    logging.getLogger(__name__).warning("check the options", extra={"advice": in_full(advice)})
