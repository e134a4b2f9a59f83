"""Simulates payments by cards that have habits, with about 1% fraud of two sorts.

Stolen cards follow a pattern, which changes from time to time. In the second half of every other
pattern's time, one terminal is also compromised. Its frauds look like any other payment.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate, count
from random import Random
from typing import Any, NamedTuple

from iblds.core.events import Example
from iblds.core.nested import flatten
from iblds.wire.fields import FieldMapping, Fields

NAME = "payments"
DEFAULT_COUNT = 100_000
# The number of payments after which fraud switches to its next pattern.
PAYMENTS_PER_FRAUD_PATTERN = 60_000
FIELDS = Fields(id="transaction_id", numeric=("amount",), time="time")

_MERCHANTS, _CARDS, _TERMINALS = 20_000, 5_000, 100
_STOLEN_SHARE, _FRAUD_AT_COMPROMISED = 0.01, 0.8
# The probabilities that an honest payment is at one of its card's terminals, and in its category.
_AT_USUAL_TERMINAL, _IN_USUAL_CATEGORY = 0.9, 0.4
# For each merchant category, the logarithm of the median amount.
_CATEGORIES = {"grocery": 3.2, "fuel": 3.8, "restaurant": 3.3, "clothing": 4.0, "pharmacy": 2.9}
_CATEGORIES |= {"travel": 5.3, "electronics": 5.0, "games": 2.5}
_COUNTRIES = ("DE", "FR", "NL", "ES", "IT", "PL", "US", "GB")
# The probability that a fraud uses its pattern's merchant category, and likewise its channel.
_TYPICAL_PROBABILITY = 0.85


class _Profile(NamedTuple):
    """The distribution of honest payments, or of the payments of one fraud pattern."""

    description: str | None
    category: str | None
    channel: str | None
    abroad: float
    amount_shift: float
    tags: dict[str, float]


_HONEST = _Profile(None, None, None, 0.1, 0, {"recurring": 0.15, "new_device": 0.05, "gift": 0.04})
_FRAUDS = (
    _Profile(
        "stolen cards buy electronics online",
        *("electronics", "online", 0.7, 1.0, {"new_device": 0.7, "gift": 0.1}),
    ),
    _Profile(
        "stolen cards buy small gifts in games",
        *("games", "app", 0.2, -1.5, {"new_device": 0.1, "gift": 0.7}),
    ),
    _Profile("stolen cards buy fuel abroad", "fuel", "store", 0.8, 1.2, {}),
)


class _Habits(NamedTuple):
    """Where one card's owner usually pays, for what, and how much more than others."""

    terminals: list[int]
    category: str
    amount_shift: float


@dataclass(frozen=True)
class Payment:
    """A simulated payment record, and if it is a fraud, the kind in words."""

    record: dict[str, Any]
    fraud: str | None

    @property
    def is_fraud(self) -> bool:
        return self.fraud is not None


class Payments:
    """Generates a reproducible sequence of payments from a seed."""

    def __init__(self, seed: int, drift_speed: int = 1, run: str = "") -> None:
        """`run` is part of each id, to keep apart two runs that have the same seed."""
        self._random, self._speed, self._run = Random(seed), drift_speed, run
        self._numbers = count()
        # Zipf's law: a few merchants have most of the payments, and most have a few.
        ranks = range(1, _MERCHANTS // len(_CATEGORIES) + 1)
        self._ranks, self._popularity = ranks, list(accumulate(1 / rank**0.8 for rank in ranks))
        random = Random(0)  # the cards keep their habits whatever the seed
        self._habits = [
            _Habits(
                random.sample(range(_TERMINALS), 3),
                random.choice(list(_CATEGORIES)),
                random.gauss(0, 0.4),
            )
            for _ in range(_CARDS)
        ]
        self._compromised = random.sample(range(_TERMINALS), _TERMINALS)

    def next(self, time: float) -> Payment:
        random, number = self._random, next(self._numbers)
        period, elapsed = divmod(number * self._speed, PAYMENTS_PER_FRAUD_PATTERN)
        is_stolen, card = random.random() < _STOLEN_SHARE, random.randrange(_CARDS)
        profile = _FRAUDS[period % len(_FRAUDS)] if is_stolen else _HONEST
        terminal, category = random.randrange(_TERMINALS), random.choice(list(_CATEGORIES))
        amount_shift, fraud = profile.amount_shift, profile.description
        if is_stolen:
            category = self._typical(profile.category) or category
        else:
            habits = self._habits[card]
            if random.random() < _AT_USUAL_TERMINAL:
                terminal = random.choice(habits.terminals)
            if random.random() < _IN_USUAL_CATEGORY:
                category = habits.category
            amount_shift = habits.amount_shift
            if (
                period % 2 == 0
                and terminal == self._compromised[period // 2 % _TERMINALS]
                and elapsed >= PAYMENTS_PER_FRAUD_PATTERN // 2
                and random.random() < _FRAUD_AT_COMPROMISED
            ):
                fraud = f"terminal T{terminal:02} is compromised"
        channel = self._typical(profile.channel) or random.choice(
            ("store", "store", "online", "app")
        )
        (rank,) = random.choices(self._ranks, cum_weights=self._popularity)
        amount = random.lognormvariate(_CATEGORIES[category] + amount_shift, 0.6)
        record = {
            "transaction_id": f"t{self._run}{number:08}",
            "time": as_iso(time),
            "amount": f"{amount:.2f}",
            "card": {"id": f"c{card:04}", "country": _COUNTRIES[card % len(_COUNTRIES)]},
            "merchant": {"id": f"{category[:3]}-{rank}", "category": category},
            "terminal": f"T{terminal:02}",
            "channel": channel,
            "abroad": random.random() < profile.abroad,
            "tags": [tag for tag, chance in profile.tags.items() if random.random() < chance],
        }
        return Payment(record, fraud)

    def _typical(self, value: str | None) -> str | None:
        return value if value and self._random.random() < _TYPICAL_PROBABILITY else None


def as_iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def payment_examples(seed: int, drift_speed: int) -> Iterator[Example]:
    """Yields one labelled payment per simulated minute, as a learner gets them from the relay."""
    payments, mapping = Payments(seed, drift_speed), FieldMapping(FIELDS)
    for minute in count():
        payment = payments.next(datetime(2026, 1, 1, tzinfo=UTC).timestamp() + 60 * minute)
        parts = mapping.parts(flatten(payment.record))
        yield Example(parts.x, payment.is_fraud, parts.id)


def number_in(id: str) -> int:
    """Returns a payment's position in its sequence."""
    return int(id.rpartition("-")[2].removeprefix("t"))
