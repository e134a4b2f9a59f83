"""Log lines on standard error: JSON for machines, `key=value` for people. Neither shows secrets."""

import json
import logging
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from iblds.errors import printable
from iblds.kafka.settings import redacted
from iblds.settings import setting

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


@dataclass(frozen=True)
class LogSettings:
    log_level: Literal["debug", "info", "warning"] = setting("info", "The least that is logged.")
    log_format: Literal["json", "text"] | None = setting(None, "By default, text on a terminal.")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        facts: dict[str, Any] = {"event": record.getMessage()}
        facts |= {name: value for name, value in vars(record).items() if name not in _STANDARD}
        facts = {name: _without_secrets(value) for name, value in facts.items()}
        level = "debug" if record.name == "librdkafka" else record.levelname.lower()
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            return json.dumps({"time": time, "level": level, **facts}, default=str)
        words = [f"{level}:", facts.pop("event"), *(f"{k}={v}" for k, v in facts.items())]
        return printable(" ".join(words))


def _without_secrets(fact: object) -> object:
    if isinstance(fact, list | tuple):
        return list(map(_without_secrets, fact))
    return fact if isinstance(fact, int | float | None) else redacted(str(fact))


def configure_logs(settings: LogSettings | None = None) -> None:
    """Without settings, as for a command that a person runs once: plain warnings only."""
    settings = settings or LogSettings("warning", "text")
    as_json = settings.log_format == "json" or not (settings.log_format or sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for package in ("iblds", "iblds_consumers", "iblds_cli"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
    # It repeats each failed connection many times a second; we report the consequences instead.
    is_debugging = settings.log_level == "debug"
    logging.getLogger("librdkafka").setLevel(logging.DEBUG if is_debugging else logging.CRITICAL)


def log_advice(advice: str) -> None:
    logging.getLogger(__name__).warning("check the options", extra={"advice": advice})
