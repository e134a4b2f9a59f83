"""Keeps the tables of a job's lookups current: it follows topics, and reads changed files again."""

import logging
import time
from collections.abc import Generator, Mapping
from contextlib import suppress
from itertools import islice

from confluent_kafka import OFFSET_BEGINNING

from iblds.errors import IbldsError, InvalidInputError
from iblds.job.definition import Job
from iblds.job.inference.proposal import Sample
from iblds.kafka.cluster import Cluster
from iblds.kafka.lookup_topics import LookupTopic
from iblds.lookups.changes import ChangeReader
from iblds.lookups.join import LookupJoin
from iblds.lookups.spec import Lookup
from iblds.lookups.table import LookupTable
from iblds.sources.lookup_files import LookupFile, path_of
from iblds.sources.options import FileOptions
from iblds.wire.fields import Fields
from iblds.wire.records import RecordReader
from iblds_consumers.contract import ModelWarning, Rejection
from iblds_consumers.runtime.group.reader import PartitionReader, SourcePartition
from iblds_consumers.runtime.outputs import Outputs

log = logging.getLogger(__name__)

_BATCH_RECORDS, _BATCH_ROWS = 1_000, 500
_MAX_BATCHES_AT_ONCE = 20
_FILE_INTERVAL_SECONDS = 2

_Steps = Generator[bool, None, None]


def sample_tables(cluster: Cluster, job: Job, reader: RecordReader) -> list[Sample]:
    """Returns the first rows of each table. Raises if a table is absent or has no key."""
    return [
        LookupTopic(lookup, job.fields, cluster, reader).sample()
        if lookup.topic
        else LookupFile(lookup, job.fields, FileOptions()).sample()
        for lookup in job.lookups
    ]


class LookupTables:
    """Builds the tables from their sources, and follows those. It commits no position."""

    def __init__(self, cluster: Cluster, job: Job, reader: RecordReader, outputs: Outputs) -> None:
        self._outputs, self._changes = outputs, dict[str, list[ChangeReader]]()
        self._files, self._file_steps = list[_FileFollower](), list[_Steps]()
        self.join = job.new_lookup_join()
        for lookup in job.lookups:
            assert self.join
            if lookup.topic:
                changes = ChangeReader(lookup, job.fields, self.join.tables[lookup.name], reader)
                self._changes.setdefault(lookup.topic, []).append(changes)
            else:
                self._files.append(_FileFollower(lookup, job.fields, self.join, outputs))
        self.topics = list(self._changes)
        self._reader = PartitionReader.committed(cluster, self._rewind) if self.topics else None
        self._positions: dict[SourcePartition, int] = {}
        self._topic_ids: dict[str, str] = {}
        self.is_behind = False
        """Whether the last batch was so large that more records are likely to be waiting."""

    def load_files(self) -> _Steps:
        for file in self._files:
            yield from file.load()
        self._file_steps = [file.follow() for file in self._files]

    def work(self) -> bool:
        """Does the next small piece of work. Returns whether there was any."""
        return any([self._read(), *map(next, self._file_steps)])

    def start(self, topic: str, topic_id: str, partitions: int) -> bool:
        """Starts the partitions that are new, also in a new topic. Returns whether any was."""
        sources = [SourcePartition(topic, number) for number in range(partitions)]
        if self._topic_ids.get(topic) == topic_id:
            sources = [source for source in sources if source not in self._positions]
        self._topic_ids[topic] = topic_id
        for source in sources:
            self._rewind(source)
        return bool(sources)

    def has_reached(self, topic: str, ends: Mapping[int, int]) -> bool:
        positions = self._positions
        return all(positions.get(SourcePartition(topic, n), end) >= end for n, end in ends.items())

    def _read(self) -> bool:
        """Applies one batch of records. Returns whether there were any."""
        count = 0
        for source, records, position in self._reader.read(_BATCH_RECORDS) if self._reader else ():
            for record in records:
                for changes in self._changes[source.topic]:
                    try:
                        changes.add_record(record, source.partition)
                    except InvalidInputError as error:
                        self._outputs.reject(Rejection.of(record, error))
            self._positions[source], count = position, count + len(records)
        self.is_behind = count > _BATCH_RECORDS // 2
        return bool(count)

    def drain(self) -> None:
        """Applies what has arrived, so that an event finds the row that was written before it."""
        for _ in range(_MAX_BATCHES_AT_ONCE):
            if not self._read():
                break

    def close(self) -> None:
        for part in (*self._file_steps, self._reader, self.join):
            if part:
                part.close()

    def _rewind(self, source: SourcePartition, position: int = 0) -> None:
        """Reads a partition from its start. Rows are versioned by time, so repeats do no harm."""
        assert self._reader
        self._reader.stop(source)
        self._reader.start(source, OFFSET_BEGINNING)
        self._positions[source] = 0


class _FileFollower:
    """Loads a file, and loads it again when it has changed and then stays unchanged."""

    def __init__(self, lookup: Lookup, fields: Fields, join: LookupJoin, outputs: Outputs) -> None:
        self._lookup, self._fields, self._join, self._outputs = lookup, fields, join, outputs
        self._loaded: object = None

    def load(self) -> _Steps:
        """Yields after each piece of work. The previous table serves until this one is whole."""
        name, tables, table = self._lookup.name, self._join.tables, LookupTable()
        self._loaded = self._signature()
        try:
            file = LookupFile(self._lookup, self._fields, FileOptions())
            rows = file.load(table)
            while len(list(islice(rows, _BATCH_ROWS))) == _BATCH_ROWS:
                yield True
            tables[name], table = table, tables[name]
        finally:
            table.close()
        notes = [file.description, *file.origin.notes, *file.origin.losses()]
        log.info("lookup file read", extra={"file": self._lookup.source, "notes": notes})

    def follow(self) -> _Steps:
        """Yields for ever: True after a piece of work, and False while it waits."""
        seen, problem = self._loaded, None
        while True:
            deadline = time.monotonic() + _FILE_INTERVAL_SECONDS
            while time.monotonic() < deadline:
                yield False
            before, seen = seen, self._signature()
            if seen == before != self._loaded:
                try:
                    problem = None
                    yield from self.load()
                except (IbldsError, OSError) as error:
                    problem = f"{error}; the job keeps the table that it has"
            if problem:
                self._outputs.warn(ModelWarning("stale_lookup", problem))

    def _signature(self) -> object:
        with suppress(OSError):
            path = path_of(self._lookup)
            files = sorted(path.rglob("*")) if path.is_dir() else [path]
            return [
                (stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in (f.stat() for f in files)
            ]
        return None
