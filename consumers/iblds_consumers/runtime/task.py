"""One partition's records on their way to its streams, and what a checkpoint still lacks."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, NamedTuple

from iblds_consumers.contract import Output, P, Record, Rejection
from iblds_consumers.runtime.journal import Journal, Update
from iblds_consumers.runtime.naming import Naming
from iblds_consumers.runtime.pace import LONG_STRETCH_SECONDS, Pace
from iblds_consumers.runtime.streams import Streams


class Checkpoint(NamedTuple):
    partition: int
    updates: dict[str, Update]
    resume_offset: int
    """No stream needs a record before this one. Some streams have learned later ones."""
    is_keyed: bool
    label: str | None
    time_ms: int


class Task(Generic[P]):
    def __init__(self, streams: Streams[P], naming: Naming) -> None:
        self.streams, self.place, self.naming = streams, streams.place, naming
        self.position = 0
        self.backlog_end = 0
        """Before this offset, an earlier owner may have come further than this task."""
        self._label: str | None = None
        self._unsaved_since: dict[str, int] = {}
        self._saved_position: int | None = None
        self._pace = Pace()

    def resume(self, offset: int, backlog_end: int, label: str | None = None) -> None:
        """Once all stored streams are on the shelf."""
        self.position, self.backlog_end, self._label = offset, backlog_end, label
        self.streams.are_all_known = True

    def process(
        self,
        records: Sequence[Record],
        admit: Callable[[str], str | None],
        stretch_seconds: float = LONG_STRETCH_SECONDS,
    ) -> Iterator[tuple[str, list[Output]]]:
        """Yields the outputs of each stretch. `admit` gives the reason to refuse a new stream."""
        streams, rejections = self.naming.group(records)
        if rejections:
            yield "", list(rejections)
        for stream, own in streams.items():
            start = 0
            while start < len(own):
                is_new = stream not in self.streams.names
                end = start + self._pace.stretch(stream, stretch_seconds, is_new=is_new)
                yield stream, self._process_stretch(stream, own[start:end], admit)
                start = end
        self.position = records[-1].offset() + 1

    @property
    def is_saved(self) -> bool:
        return not self._unsaved_since and self._saved_position == self.position

    def checkpoint(
        self, budget: int, now_ms: int, meanwhile: Callable[[], object] = lambda: None
    ) -> Checkpoint:
        """The streams that have waited longest, until `budget` bytes are reached."""
        updates: dict[str, Update] = {}
        resume_offset, size = self.position, 0
        for stream, since in sorted(self._unsaved_since.items(), key=lambda item: item[1]):
            if size >= budget:
                resume_offset = since
                break
            updates[stream] = self.streams.update_of(stream, now_ms, has_room=size < budget / 2)
            size += updates[stream].size
            meanwhile()
        partition, is_keyed = self.place.partition, not self.naming.fixed
        return Checkpoint(partition, updates, resume_offset, is_keyed, self._label, now_ms)

    def mark_saved(
        self, checkpoint: Checkpoint, meanwhile: Callable[[], object] = lambda: None
    ) -> None:
        """No record may have been processed since the checkpoint was made."""
        for stream, update in checkpoint.updates.items():
            self.streams.mark_saved(stream, update, checkpoint.time_ms)
            del self._unsaved_since[stream]
            meanwhile()
        self._saved_position = checkpoint.resume_offset

    def _process_stretch(
        self, stream: str, records: list[Record], admit: Callable[[str], str | None]
    ) -> list[Output]:
        processor = self.streams.get(stream)
        if is_new := processor is None:
            if reason := admit(stream):
                return [Rejection(record, reason) for record in records]
            processor = self.streams.new(stream)
        journal = Journal() if is_new else self.streams.journals[stream]
        if records[0].offset() <= journal.last_offset:  # a stream may be ahead of its partition
            records = [record for record in records if record.offset() > journal.last_offset]
        if not records:
            return []
        started = time.perf_counter()
        outputs: list[Output] = self.streams.do(
            stream,
            partial(list, processor.process(records, journal.changes)),
            aside=self._pace.is_slow(stream),
        )
        seconds = time.perf_counter() - started
        if is_new:
            if processor.is_empty:
                return outputs
            self.streams.add(stream, processor, journal)
        self._pace.note(stream, len(records), seconds)
        journal.last_offset, journal.seconds = records[-1].offset(), journal.seconds + seconds
        self.streams.note_changed(stream)
        self._unsaved_since.setdefault(stream, records[0].offset())
        return outputs
