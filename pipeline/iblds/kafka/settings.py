"""Where the cluster is, how to get in, and what the topics are called."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from iblds.errors import SettingsError
from iblds.settings import check_name, setting

ENVIRONMENT_PREFIX = "IBLDS_KAFKA_"
DEFAULT_SERVERS = "127.0.0.1:9092"
_SECRET = re.compile(
    r"password|secret|passphrase|token$|jaas|user\.info|credential(?!s\.source)"
    r"|key(\.pem)?$|oauthbearer\.config|assertion$"
)
# The parts that a message might show by themselves: of user:secret, and of name="secret".
_SECRET_PARTS = re.compile(r""":([^:]{4,})$|(?i:password|secret|token)\s*=\s*["']?([^"'\s;]+)""")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)")

_OF_REGISTRY = ("schema.registry.", "basic.auth.", "bearer.auth.")

_known_secrets: set[str] = set()


@dataclass(frozen=True)
class KafkaSettings:
    bootstrap_servers: str | None = setting(None, f"Kafka's address; else {DEFAULT_SERVERS}.")
    kafka_config: Path | None = setting(None, "A file of librdkafka settings, as name=value lines.")
    prefix: str = setting("iblds", "The start of every topic's and group's name.")
    examples_topic: str | None = setting(None, "An existing topic, in place of PREFIX.examples.")
    queries_topic: str | None = setting(None, "An existing topic, in place of PREFIX.queries.")
    schema_registry: str | None = setting(None, "A registry's URL: Avro, JSON Schema, Protobuf.")

    def __post_init__(self) -> None:
        for option in ("prefix", "examples_topic", "queries_topic"):
            if (name := getattr(self, option)) is not None:
                check_name(option, name)

    @property
    def examples(self) -> str:
        return self.examples_topic or f"{self.prefix}.examples"

    @property
    def queries(self) -> str:
        return self.queries_topic or f"{self.prefix}.queries"

    @property
    def answers(self) -> str:
        return f"{self.prefix}.answers"

    @property
    def shadow_answers(self) -> str:
        return f"{self.prefix}.shadow-answers"

    @property
    def scores(self) -> str:
        return f"{self.prefix}.scores"

    @property
    def pending(self) -> str:
        return f"{self.prefix}.pending"

    @property
    def posted_events(self) -> str:
        return f"{self.prefix}.posted-events"

    @property
    def posted_labels(self) -> str:
        return f"{self.prefix}.posted-labels"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}.dead-letters"

    @property
    def ledger(self) -> str:
        return f"{self.prefix}.ledger"

    def state(self, consumer: str) -> str:
        return f"{self.prefix}.state.{consumer}"

    def history(self, consumer: str) -> str:
        return f"{self.prefix}.history.{consumer}"

    def group(self, consumer: str) -> str:
        return f"{self.prefix}.{consumer}"

    @property
    def properties(self) -> dict[str, Any]:
        """The user's librdkafka settings."""
        own = {k: v for k, v in self._given.items() if not k.startswith(_OF_REGISTRY)}
        return own | {name: _token_source(own[name]) for name in own.keys() & {"oauth_cb"}}

    @property
    def registry_properties(self) -> dict[str, str]:
        """Those for the schema registry, which Confluent's files keep beside Kafka's."""
        own = {k: v for k, v in self._given.items() if k.startswith(_OF_REGISTRY)}
        own = {name.removeprefix("schema.registry."): value for name, value in own.items()}
        own.pop("basic.auth.credentials.source", None)  # only Java's client takes it
        return own | ({"url": self.schema_registry} if self.schema_registry else {})

    @cached_property
    def _given(self) -> dict[str, str]:
        """The file, overridden by the environment."""
        properties = {"bootstrap.servers": DEFAULT_SERVERS}
        if self.kafka_config:
            properties |= _read_properties(self.kafka_config)
        for variable, value in os.environ.items():
            name = variable.removeprefix(ENVIRONMENT_PREFIX)
            if name not in (variable, "CONFIG"):
                properties[name.lower().replace("_", ".").replace("..", "_")] = value
        if self.bootstrap_servers:
            properties["bootstrap.servers"] = self.bootstrap_servers
        for name, value in properties.items():
            if value and _SECRET.search(name.lower()):
                _known_secrets.update(filter(None, [value, *chain(*_SECRET_PARTS.findall(value))]))
        return properties


def redacted(text: str) -> str:
    """The text without any password or key that this process was given."""
    for secret in sorted(_known_secrets, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return _LOGIN_IN_URL.sub("[hidden]", text)


def without_login(url: str) -> str:
    return _LOGIN_IN_URL.sub("", url).replace("://@", "://")


def _token_source(name: str) -> Callable[[str], Any]:
    try:
        function: Callable[[str], Any] = resolve_name(name)
    except Exception as error:  # importing the user's module can raise anything
        raise SettingsError(f"oauth_cb={name} cannot be imported: {error}") from None
    if not callable(function):
        raise SettingsError(f"oauth_cb={name} is no function: write it as module:function")
    return function


def _read_properties(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise SettingsError(f"cannot read {path}: {reason}") from None
    properties = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and line[0] not in "#!":
            name, equals, value = line.partition("=")
            if not equals or not re.fullmatch(r"[\w.]+", name.strip()):
                # The line is not shown: it may hold a password.
                raise SettingsError(f"{path}, line {number}: expected name=value")
            properties[name.strip()] = value.strip()
    return properties
