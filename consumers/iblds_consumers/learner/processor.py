"""Processes one stream of the learner consumer: it decodes, applies and journals each record."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Self
from zlib import crc32

from iblds.core.events import (
    Event,
    Example,
    LateAnswer,
    ProvisionalExample,
)
from iblds.errors import InvalidInputError, NothingToLearnError
from iblds.learners.facade import Learner
from iblds.learners.registry import LEARNERS
from iblds.metrics.drift.query_windows import QueryWindower
from iblds.wire.records import KafkaRecord
from iblds_consumers.contract import JournalBuffer, Output, PartitionId, Rejection
from iblds_consumers.forwarding import ForwardedRecord, without_repeats
from iblds_consumers.learner import warnings
from iblds_consumers.learner.journal import Change, JoinSide, append_to_journal, read_journal
from iblds_consumers.learner.late_labels import LateLabelJoin
from iblds_consumers.learner.options import LearnerOptions
from iblds_consumers.learner.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.learner.scores import ScoresEncoder
from iblds_consumers.learner.trainer import Trainer

_MIN_FAST_BATCH_SIZE = 8
# While a model has fewer examples than this, batches are small. It still meets many new features
# and classes, and each sends its whole batch down the slow path.
_YOUNG_EXAMPLES = 32


class LearnerProcessor:
    """Passes one stream's records to its trainer and its join, and emits their scores."""

    def __init__(
        self,
        options: LearnerOptions,
        partition_id: PartitionId,
        learner: Learner,
        saved: SavedStream,
    ) -> None:
        self._options, self.scores_encoder = options, ScoresEncoder(options.name, partition_id)
        self.checksum = crc32(partition_id.topic_id.encode(), options.checksum)
        """A checksum of everything but the records that determines the model."""
        self.learner, self.query_windower = learner, QueryWindower()
        self._examples_if_empty = -1 if saved.model else learner.examples
        self.trainer = Trainer(options, learner, saved)
        self._join = LateLabelJoin(options, self.trainer, saved.join_buffer)
        self._forwarded = dict(saved.forwarded)
        self._has_new_config = (
            saved.config != options.config or saved.field_options != options.field_options
        )

    @property
    def is_empty(self) -> bool:
        has_learned = self.learner.examples != self._examples_if_empty
        has_learned |= self.trainer.has_taken_provisional
        return not has_learned and self._join.buffer.is_empty and not self.trainer.has_forecasts

    def process(self, records: Sequence[KafkaRecord], changes: JournalBuffer) -> Iterator[Output]:
        if ForwardedRecord in map(type, records):
            changes.force_snapshot()  # the journal does not hold the offsets of the originals
            if not (records := without_repeats(records, self._forwarded)):
                return
            # A stream whose copies were all rolled back must still know their repeats.
            if any(isinstance(item, ForwardedRecord) and item.is_emptied for item in records):
                self._examples_if_empty = -1
        start, last_offset = 0, records[-1].offset()
        if not self.trainer.learns_early:
            is_provisional = self._options.decoder.is_relays_provisional
            records = [record for record in records if not is_provisional(record.value())]
        while batch := records[start : start + self._batch_size()]:
            # One list for each batch, so that its events are freed while still in the CPU's cache.
            applied: list[Change] = []
            yield from self._process_batch(batch, applied)
            self._write_journal(applied, changes)
            start += len(batch)
        scores = self.trainer.flush(last_offset)
        scores.totals |= self._join.buffer.totals()
        if not self.is_empty:
            yield from self.scores_encoder.encode_scores(scores)
        if warning := warnings.for_training(self.learner, self._options.decision):
            yield warning
        if self._join.buffer.has_overflowed:
            self._join.buffer.has_overflowed = False
            yield warnings.WAITING_FULL

    def replay(self, journal: Sequence[bytes]) -> Self:
        if journal:
            for change in read_journal(journal):
                # A join side is journaled even if it is rejected, since it may change the buffer.
                with suppress(InvalidInputError):
                    if isinstance(change, JoinSide):
                        self._join.add(0, change)
                    elif isinstance(change, ProvisionalExample):
                        self.trainer.add_provisional(change)
                    else:
                        self.trainer.add(0, change)
            self.trainer.finish_replay()
        return self

    def state(self) -> SavedStream:
        saved = self.trainer.state()
        saved.join_buffer, saved.forwarded = self._join.buffer.state(), dict(self._forwarded)
        saved.config, saved.field_options = self._options.config, self._options.field_options
        return saved

    def to_bytes(self) -> bytes:
        return STREAM_FORMAT.serialize(self.state())

    def _batch_size(self) -> int:
        scorer = self.trainer.scorer
        if scorer.examples < _YOUNG_EXAMPLES:
            return min(scorer.max_batch_size, _MIN_FAST_BATCH_SIZE)
        return scorer.max_batch_size

    def _write_journal(self, applied: list[Change], changes: JournalBuffer) -> None:
        # A user's model always gets a snapshot: it may not be deterministic, and `iblds state`
        # could not import it to replay a journal.
        if self._has_new_config or self.learner.name not in LEARNERS:
            changes.force_snapshot()
            self._has_new_config = False
        elif changes.is_recording:
            append_to_journal(applied, changes)

    def _process_batch(
        self, records: Sequence[KafkaRecord], applied: list[Change]
    ) -> Iterator[Rejection]:
        """Applies the records, yields the rejected ones, and lists the changes in `applied`."""
        decoder, scorer, plain_examples = self._options.decoder, self.trainer.scorer, []
        if not self._options.horizon:
            plain_examples = decoder.plain_examples([record.value() for record in records])
        labels = (example.y for example in plain_examples)
        if self._options.decision.needs_check(labels, self.learner.classes):
            plain_examples = []
        if len(plain_examples) >= _MIN_FAST_BATCH_SIZE and scorer.add_batch_fast(
            [record.offset() for record in records], plain_examples
        ):
            applied += plain_examples
            return
        for record, example in zip_longest(records, plain_examples):
            try:
                if example:
                    scorer.add(record.offset(), example)
                    applied.append(example)
                else:
                    self._process_event(record, decoder.event(record.value()), applied)
            except InvalidInputError as error:
                yield Rejection.of(record, error)

    def _process_event(self, record: KafkaRecord, event: Event, applied: list[Change]) -> None:
        if isinstance(event, ProvisionalExample):
            self._process_provisional(event, applied)
            return
        if horizon := self._options.horizon:
            event = _as_timed_example(event, record)
        if isinstance(event, Example):
            if self.trainer.was_imported(event):
                raise NothingToLearnError("imported example")
            if event.y is not None or horizon or not self._options.shares_topic:
                self.trainer.check_class(event.y)
                self.trainer.add(record.offset(), event)
                applied.append(event)
        elif isinstance(event, LateAnswer):
            self.trainer.add_late_answer(record.offset(), event)
        else:
            applied.append(side := self._join.side_of(event, record))
            self._join.add(record.offset(), side)

    def _process_provisional(self, example: ProvisionalExample, applied: list[Change]) -> None:
        if self.trainer.learns_early and not self.trainer.was_imported(example):
            with suppress(InvalidInputError):  # its final example becomes the one dead letter
                self.trainer.check_class(example.y)
                self.trainer.add_provisional(example)
                applied.append(example)


def _as_timed_example(event: Event, record: KafkaRecord) -> Example:
    if not isinstance(event, Example):
        raise InvalidInputError("with a --horizon, labels come only from later records")
    if event.time_ms is None:
        event.time_ms = record.timestamp()[1]
    return event
