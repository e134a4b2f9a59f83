"""Reads what the join needs of a stored answer, which is the JSON of a `ServedAnswer`.

JSON escapes the quotes in a text, so only a field itself can match the byte patterns.
"""

import msgspec

from iblds.core.events import Query, ServedAnswer
from iblds.serving.policy import explored_weight, propensity_of


class _AnswerHeader(msgspec.Struct):
    """The one field of an answer that is decoded for every event."""

    learner: str


def learner_of(answer: bytes) -> str:
    return msgspec.json.decode(answer, type=_AnswerHeader).learner


def is_of_champion(answer: bytes) -> bool:
    return b'"is_shadow":true' not in answer


def is_blocked(answer: bytes) -> bool:
    return b'"blocked":true' in answer


def weighted(query: bytes, answer: bytes) -> bytes:
    """Returns the event with its propensity, and its weight divided by that, if it was explored."""
    if b'"explored":true' not in answer:
        return query
    event = msgspec.json.decode(query, type=Query)
    served = msgspec.json.decode(answer, type=ServedAnswer)
    event.weight = explored_weight(event.weight, served)
    return b'%b,"propensity":%r}' % (msgspec.json.encode(event)[:-1], propensity_of(served))
