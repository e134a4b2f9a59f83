"""The settings for connecting to Kafka, the names of a job's topics, and secret redaction."""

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
from iblds.settings import check_name, read_settings_text, setting

ENVIRONMENT_PREFIX = "IBLDS_KAFKA_"
DEFAULT_SERVERS = "127.0.0.1:9092"
_SECRET = re.compile(
    r"password|secret|passphrase|token$|jaas|user\.info|credential(?!s\.source)"
    r"|key(\.pem)?$|oauthbearer\.config|assertion$"
)
# Matches the secret inside user:secret or name="secret", which a message might show on its own.
_SECRET_PARTS = re.compile(r""":([^:]{4,})$|(?i:password|secret|token)\s*=\s*["']?([^"'\s;]+)""")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)")

_REGISTRY_PREFIXES = ("schema.registry.", "basic.auth.", "bearer.auth.")
# Each client gets these from iblds or from an option, because exactly-once learning rests on them.
_RESERVED = frozenset(
    {
        "acks",
        "auto.offset.reset",
        "enable.auto.commit",
        "enable.idempotence",
        "enable.partition.eof",
        "group.id",
        "heartbeat.interval.ms",
        "isolation.level",
        "partition.assignment.strategy",
        "request.required.acks",
        "session.timeout.ms",
        "transaction.timeout.ms",
        "transactional.id",
    }
)

_known_secrets: set[str] = set()


@dataclass(frozen=True)
class KafkaSettings:
    """The Kafka connection settings, and the topic and group names derived from the prefix."""

    bootstrap_servers: str | None = setting(
        None, f"Kafka's bootstrap servers. If not set anywhere, {DEFAULT_SERVERS}."
    )
    kafka_config: Path | None = setting(None, "A file of librdkafka settings, as name=value lines.")
    prefix: str = setting("iblds", "The prefix of all topic and consumer group names.")
    examples_topic: str | None = setting(
        None, "An existing topic to use instead of PREFIX.examples."
    )
    queries_topic: str | None = setting(None, "An existing topic to use instead of PREFIX.queries.")
    schema_registry: str | None = setting(
        None, "The schema registry's URL, for Avro, JSON Schema or Protobuf records."
    )

    def __post_init__(self) -> None:
        for option in ("prefix", "examples_topic", "queries_topic"):
            if (name := getattr(self, option)) is not None:
                check_name(option, name)

    @property
    def has_own_topic(self) -> bool:
        """Whether the learners read a topic of the user's, in which they forward nothing."""
        return bool(self.examples_topic or self.queries_topic)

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
    def past_ids(self) -> str:
        """The hashes of the ids whose wait is over, which outlast the audit trail."""
        return f"{self.prefix}.past-ids"

    @property
    def posted_events(self) -> str:
        return f"{self.prefix}.posted-events"

    @property
    def posted_labels(self) -> str:
        return f"{self.prefix}.posted-labels"

    @property
    def entities(self) -> str:
        """The changelog of the entity history. Only a job with a feature stage has it."""
        return f"{self.prefix}.entities"

    @property
    def dead_letters(self) -> str:
        return f"{self.prefix}.dead-letters"

    @property
    def ledger(self) -> str:
        """The topic of the metadata store."""
        return f"{self.prefix}.ledger"

    def state(self, consumer: str) -> str:
        """Returns the name of the compacted topic that holds a consumer's checkpoints."""
        return f"{self.prefix}.state.{consumer}"

    def history(self, consumer: str) -> str:
        """Returns the name of the topic that holds a consumer's older snapshots."""
        return f"{self.prefix}.history.{consumer}"

    def group(self, consumer: str) -> str:
        return f"{self.prefix}.{consumer}"

    @property
    def properties(self) -> dict[str, Any]:
        """The user's librdkafka settings, without the reserved ones."""
        selected = {
            name: value
            for name, value in self._all_properties.items()
            if not name.startswith(_REGISTRY_PREFIXES) and not _is_reserved(name)
        }
        return selected | {
            name: _import_oauth_callback(selected[name]) for name in selected.keys() & {"oauth_cb"}
        }

    @property
    def ignored_properties(self) -> list[str]:
        """The names of the reserved settings that the user gave."""
        return sorted(filter(_is_reserved, self._all_properties))

    @property
    def registry_properties(self) -> dict[str, str]:
        """The schema registry's settings, which Confluent's config files keep beside Kafka's."""
        selected = {
            k: v for k, v in self._all_properties.items() if k.startswith(_REGISTRY_PREFIXES)
        }
        selected = {
            name.removeprefix("schema.registry."): value for name, value in selected.items()
        }
        selected.pop("basic.auth.credentials.source", None)  # only Java's client takes it
        return selected | ({"url": self.schema_registry} if self.schema_registry else {})

    @cached_property
    def _all_properties(self) -> dict[str, str]:
        """Merges the config file, the environment and --bootstrap-servers; later ones win.

        It also remembers the secrets among the values, for `redacted`.
        """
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
    """Returns the text with every password or key that this process was given hidden."""
    for secret in sorted(_known_secrets, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return _LOGIN_IN_URL.sub("[hidden]", text)


def without_login(url: str) -> str:
    """Returns the URL without its user name and password."""
    return _LOGIN_IN_URL.sub("", url).replace("://@", "://")


def _is_reserved(name: str) -> bool:
    return name.removeprefix("topic.") in _RESERVED  # librdkafka takes some under either name


def _import_oauth_callback(name: str) -> Callable[[str], Any]:
    """Imports the user's OAuth token callback, which is named as module:function."""
    try:
        function: Callable[[str], Any] = resolve_name(name)
    except Exception as error:  # importing the user's module can raise anything
        raise SettingsError(f"oauth_cb={name} cannot be imported: {error}") from None
    if not callable(function):
        raise SettingsError(f"oauth_cb={name} is not a function: write it as module:function")
    return function


def _read_properties(path: Path) -> dict[str, str]:
    try:
        lines = read_settings_text(path).splitlines()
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
