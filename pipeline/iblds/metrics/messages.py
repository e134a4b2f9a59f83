"""Defines and decodes the messages of the scores topic."""

import msgspec

from iblds.errors import InvalidInputError, SnapshotError
from iblds.metrics.drift.query_windows import QueryWindow
from iblds.metrics.scores import Scores

# Version 2 only adds fields, so a metrics worker that knows only version 1 can still read it.
VERSION = 2


class _Header(msgspec.Struct, kw_only=True):
    """The fields of a scores message that are read first, to check its version."""

    learner: str
    topic_id: str
    partition: int
    """`topic_id` and `partition` identify the input partition that the positions refer to."""
    version: int = 1


class ScoresMessage(_Header, kw_only=True, omit_defaults=True):
    """A record on the scores topic, from a learner worker to the metrics consumer."""

    scores: Scores
    queries: QueryWindow | None = None
    has_ended: bool = False
    """True if the learner has deleted the stream, so that its metrics must be deleted too."""


_decode_header = msgspec.msgpack.Decoder(_Header).decode
_decode_message = msgspec.msgpack.Decoder(ScoresMessage).decode


def read_scores(value: bytes) -> ScoresMessage:
    """Decodes a scores message.

    A newer version raises `SnapshotError`, which stops the worker, because skipping the message
    would leave examples uncounted.
    """
    try:
        version = _decode_header(value).version
        if version <= VERSION:
            return _decode_message(value)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"not a record of scores: {error}") from None
    raise SnapshotError(
        f"a learner writes scores of version {version} and this release reads up to {VERSION}: "
        "upgrade iblds"
    )
