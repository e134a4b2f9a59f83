"""The messages that iblds itself defines for its topics: examples, queries and answers."""

from datetime import datetime, timedelta
from typing import Any, TypeVar

import msgspec
import numpy as np

from iblds.core.events import Milliseconds, ProvisionalExample, Served, ServedAnswer, Truth
from iblds.core.model import Effect, Neighbor
from iblds.core.values import Identifier, Target, plain
from iblds.core.weights import CERTAIN, UNIT_WEIGHT, Propensity, Weight
from iblds.errors import InvalidInputError
from iblds.wire.codecs import codec_of
from iblds.wire.codecs.base import Record

VERSION = 1
DEFAULT_STREAM = "default"
DEFAULT_MAX_KEY_BYTES = 256
# If a query has this header, the worker copies it to the answer.
CORRELATION_HEADER = "correlation-id"
# The headers of a query that the relay sends, and of its answer.
RELAY_HEADERS: list[tuple[str, Any]] = [(CORRELATION_HEADER, b"relay")]
# The gateway starts a correlation id with this prefix if the relay must also store the answer.
RELAY_TOKEN_PREFIX = b"relay:"
# The feature stage adds this header to a caller's query when it sends the query on.
ENRICHED_HEADER = ("enriched", b"1")
# The size limit on records that iblds writes, in bytes. Kafka's default limit is 1 MB.
MAX_RECORD_BYTES = 900_000

M = TypeVar("M")


class ExampleMessage(msgspec.Struct, omit_defaults=True, gc=False):
    """A message on the examples topic.

    With `x` it is an example. Otherwise it is a query that is `awaiting` its label, a late label,
    or a late label with the `served` answer to score.
    """

    x: dict[str, Any] | None = None
    y: Target | None = None
    id: Identifier | None = None
    truth: Truth | None = None
    awaiting: Served | None = None
    served: ServedAnswer | None = None
    time_ms: Milliseconds | None = None
    labelled_ms: Milliseconds | None = None
    also_served: tuple[ServedAnswer, ...] = ()
    is_history: bool = False
    version: int = VERSION
    weight: Weight = UNIT_WEIGHT
    propensity: Propensity = CERTAIN


class ProvisionalMessage(msgspec.Struct, gc=False):
    """A relay's message on the examples topic about an event that still waits."""

    provisional: ProvisionalExample


class QueryMessage(msgspec.Struct, gc=False):
    """A message on the queries topic, which asks a stream's model for a prediction."""

    id: Identifier | None = None
    x: dict[str, Any] | None = None
    explain: bool = False
    await_label: bool = False
    time_ms: Milliseconds | None = None
    version: int = VERSION
    weight: Weight = UNIT_WEIGHT
    reasons: bool = False


class Answer(msgspec.Struct, omit_defaults=True):
    """The reply to a query: the prediction, or an `error` if the query was rejected."""

    id: Identifier | None
    y: Target | None
    proba: dict[str, float]
    examples: int
    """The number of examples that the model had learned when it answered."""
    learner: str
    neighbors: list[Neighbor] | None = None
    features: list[Effect] | None = None
    lower: float | None = None
    upper: float | None = None
    error: str | None = None
    warning: str | None = None
    quantiles: dict[str, float] | None = None
    threshold: float | None = None
    """The probability, or the expected value, from which the event was flagged."""
    expected_value: float | None = None
    blocked: bool = False
    explored: bool = False
    """Whether the event was flagged and yet let through. Its `y` is then the negative class."""
    propensity: float | None = None
    """The chance that a flagged event was let through."""
    model_version: str | None = None


def has_relay_header(headers: Any) -> bool:
    """Returns whether the headers mark a query or answer for an event that waits in the relay."""
    return bool(
        headers == RELAY_HEADERS
        or (headers and (headers[0][1] or b"").startswith(RELAY_TOKEN_PREFIX))
    )


def is_enriched(headers: Any) -> bool:
    """Returns whether a query has been through the feature stage, in a job that has one."""
    return bool(headers == RELAY_HEADERS or (headers and headers[-1] == ENRICHED_HEADER))


def _encode_hook(value: object) -> object:
    """Converts a value that msgspec cannot encode, or raises `TypeError`."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, datetime) and plain(value):  # a subclass, such as pandas.Timestamp
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if (converted := plain(value)) is value:
        raise TypeError(f"{type(value).__name__} is not a number, text, boolean or null")
    return converted


encode = msgspec.msgpack.Encoder(enc_hook=_encode_hook, decimal_format="number").encode


def decode(value: bytes, message_type: type[M]) -> M:
    """Decodes a message that iblds wrote itself, such as an answer."""
    return convert(codec_of(value).decode(value), message_type)


def convert(record: Record, message_type: type[M]) -> M:
    """Validates a decoded record as a message of the given type and the current version."""
    if record.get("version", VERSION) != VERSION:
        raise InvalidInputError(f"this release reads messages of version {VERSION} only")
    try:
        return msgspec.convert(record, message_type)
    except msgspec.ValidationError as error:
        raise InvalidInputError(str(error).replace("$.", "")) from None
