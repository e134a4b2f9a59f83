"""One partition's streams, and which of them a checkpoint still lacks. No I/O."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, NamedTuple

from iblds.errors import InvalidInputError
from iblds.wire.messages import DEFAULT_STREAM
from iblds_consumers.contract import Application, Output, P, Place, Record, Rejection
from iblds_consumers.runtime.pace import Pace


@dataclass(frozen=True)
class Naming:
    """How a record's key names its stream."""

    max_key_bytes: int
    fixed: str | None = None

    def stream_of(self, key: bytes | None) -> str:
        if self.fixed or not key:
            return self.fixed or DEFAULT_STREAM
        if len(key) > self.max_key_bytes:
            raise InvalidInputError(f"the key is past max_key_bytes ({self.max_key_bytes})")
        with suppress(UnicodeDecodeError):
            if key[0]:  # else it is a big-endian number, or in a schema registry's framing
                return key.decode()
        raise InvalidInputError(
            "the key is not UTF-8 text, and so names no stream: `iblds relay` and --one-stream "
            "take any key"
        )

    def group(self, records: Sequence[Record]) -> tuple[dict[str, list[Record]], list[Rejection]]:
        """Each stream's records in their order, and the records whose key names none."""
        by_key: dict[bytes | None, list[Record]] = defaultdict(list)
        for record in records:
            by_key[record.key()].append(record)
        streams: dict[str, list[Record]] = {}
        rejections = []
        for key, own in by_key.items():
            try:
                stream = self.stream_of(key)
            except InvalidInputError as error:
                rejections += [Rejection(record, str(error)) for record in own]
                continue
            if stream in streams:
                own = sorted(streams[stream] + own, key=lambda record: record.offset())
            streams[stream] = own
        return streams, rejections


class Snapshot(NamedTuple):
    last_offset: int
    state: bytes


class Checkpoint(NamedTuple):
    partition: int
    snapshots: dict[str, Snapshot]
    resume_offset: int
    """No stream needs a record before this one. Some streams have learned later ones."""
    is_keyed: bool
    label: str | None


class Task(Generic[P]):
    def __init__(
        self,
        application: Application[P],
        place: Place,
        naming: Naming,
        resume_offset: int,
        label: str | None = None,
    ) -> None:
        self._application = application
        self.place = place
        self.naming = naming
        self._label = label
        self.position = resume_offset
        self.backlog_end = resume_offset
        """Before this offset, an earlier owner may have come further than this task."""
        self.streams: dict[str, P] = {}
        self._last_offsets: dict[str, int] = {}
        self._unsaved_since: dict[str, int] = {}
        self._saved_position: int | None = None
        self._pace = Pace()

    def restore(self, stream: str, snapshot: Snapshot) -> None:
        self.streams[stream] = self._application.open(stream, self.place, snapshot.state)
        self._last_offsets[stream] = snapshot.last_offset

    def process(
        self, records: Sequence[Record], admit: Callable[[str], str | None]
    ) -> Iterator[tuple[str, Output]]:
        """Yields each stream's outputs. `admit` gives a reason where a new stream is refused."""
        streams, rejections = self.naming.group(records)
        for rejection in rejections:
            yield "", rejection
        for stream, own in streams.items():
            own, start = self._unlearned(stream, own), 0
            while start < len(own):
                end = start + self._pace.stretch(stream, is_new=stream not in self.streams)
                for output in self._process_stream(stream, own[start:end], admit):
                    yield stream, output
                start = end
        self.position = records[-1].offset() + 1

    @property
    def is_saved(self) -> bool:
        return not self._unsaved_since and self._saved_position == self.position

    def checkpoint(self, budget: int, meanwhile: Callable[[], object] = lambda: None) -> Checkpoint:
        """The streams that have waited longest, until `budget` bytes are reached."""
        snapshots: dict[str, Snapshot] = {}
        resume_offset = self.position
        for stream, since in sorted(self._unsaved_since.items(), key=lambda item: item[1]):
            if budget <= 0:
                resume_offset = since
                break
            snapshots[stream] = Snapshot(
                self._last_offsets[stream], self.streams[stream].to_bytes()
            )
            budget -= len(snapshots[stream].state)
            meanwhile()
        is_keyed = not self.naming.fixed
        return Checkpoint(self.place.partition, snapshots, resume_offset, is_keyed, self._label)

    def mark_saved(self, checkpoint: Checkpoint) -> None:
        for stream in checkpoint.snapshots:
            del self._unsaved_since[stream]
        self._saved_position = checkpoint.resume_offset

    def _unlearned(self, stream: str, records: list[Record]) -> list[Record]:
        """After a restore, a stream's snapshot may be ahead of its partition."""
        last_offset = self._last_offsets.get(stream, -1)
        if records[0].offset() > last_offset:
            return records
        return [record for record in records if record.offset() > last_offset]

    def _process_stream(
        self, stream: str, records: list[Record], admit: Callable[[str], str | None]
    ) -> list[Output]:
        processor = self.streams.get(stream)
        if processor is None:
            if reason := admit(stream):
                return [Rejection(record, reason) for record in records]
            processor = self._application.open(stream, self.place, None)
        started = time.perf_counter()
        outputs = list(processor.process(records))
        if stream in self.streams or not processor.is_empty:
            self._pace.note(stream, len(records), time.perf_counter() - started)
            self.streams[stream] = processor
            self._last_offsets[stream] = records[-1].offset()
            self._unsaved_since.setdefault(stream, records[0].offset())
        return outputs
