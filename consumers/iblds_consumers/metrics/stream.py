"""One stream's statistics for each learner, counting every example once."""

import logging
from collections.abc import Iterator, Sequence

import msgspec

from iblds.evaluation.scores import ScoresMessage
from iblds.evaluation.statistics import Statistics, Tally
from iblds.snapshot import Format
from iblds_consumers.contract import Place, Record, Rejection
from iblds_consumers.metrics.series import Reading, readings

log = logging.getLogger(__name__)

_MOST_LEARNERS = 100
_decode = msgspec.msgpack.Decoder(ScoresMessage).decode


class Account(msgspec.Struct):
    tally: Tally = msgspec.field(default_factory=Tally)
    counted_up_to: dict[str, dict[int, int]] = {}
    """By topic id and partition, the last offset counted."""


ACCOUNTS_FORMAT = Format("metrics stream", b"mstr", 1, dict[str, Account])


class Measuring:
    """The metrics consumer's application."""

    def open(self, stream: str, place: Place, saved: bytes | None) -> "MeasuredStream":
        return MeasuredStream(stream, ACCOUNTS_FORMAT.open(saved) if saved else {})


class MeasuredStream:
    def __init__(self, stream: str, accounts: dict[str, Account]) -> None:
        self._stream = stream
        self._accounts = accounts
        self._statistics = {name: Statistics(account.tally) for name, account in accounts.items()}
        self._publish()

    @property
    def is_empty(self) -> bool:
        return not self._accounts

    def process(self, records: Sequence[Record]) -> Iterator[bytes | Rejection]:
        for record in records:
            try:
                message = _decode(record.value() or b"")
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                yield Rejection(record, f"not a record of scores: {error}")
                continue
            if message.learner in self._accounts or len(self._accounts) < _MOST_LEARNERS:
                self._count(message)
            else:
                yield Rejection(record, f"a stream has at most {_MOST_LEARNERS} learners")
        self._publish()

    def to_bytes(self) -> bytes:
        return ACCOUNTS_FORMAT.seal(self._accounts)

    def _count(self, message: ScoresMessage) -> None:
        account = self._accounts.setdefault(message.learner, Account())
        if message.learner not in self._statistics:
            self._statistics[message.learner] = Statistics(account.tally)
        offsets = account.counted_up_to.setdefault(message.topic_id, {})
        if offsets and message.partition not in offsets:
            log.warning(
                "a stream's examples are on several partitions, and so feed several models",
                extra={"stream": self._stream, "partitions": [*offsets, message.partition]},
            )
        counted = offsets.get(message.partition, -1)
        if message.scores.last_position > counted:  # else a worker is replaying
            self._statistics[message.learner].update(message.scores.split(counted)[1])
            offsets[message.partition] = message.scores.last_position
            account.tally.totals["partitions"] = len(offsets)

    def _publish(self) -> None:
        """Replaced whole, so that a scrape from another thread never sees half an update."""
        self.readings: dict[str, list[Reading]] = {
            learner: list(readings(statistics)) for learner, statistics in self._statistics.items()
        }
