"""Reads the table of a lookup from a topic, without joining a consumer group."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from iblds.errors import ClusterError, InvalidInputError
from iblds.job.inference.proposal import Sample
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import offset_ranges, read_offsets
from iblds.kafka.topics import check_user_topics
from iblds.lookups.changes import ChangeReader, nested_in
from iblds.lookups.spec import Lookup
from iblds.lookups.table import LookupTable, Row
from iblds.wire.fields import Fields
from iblds.wire.records import RecordReader

_SAMPLE_ROWS = 2_000

OnRefusal = Callable[[str, InvalidInputError], None]
"""Is called with the place of a bad record, and its problem."""


class LookupTopic:
    """The topic of a lookup, read up to the end that it had when this object was created."""

    def __init__(
        self, lookup: Lookup, fields: Fields, cluster: Cluster, reader: RecordReader
    ) -> None:
        self._lookup, self._fields, self._cluster, self._reader = lookup, fields, cluster, reader
        self._topic = topic = lookup.topic or ""
        try:
            check_user_topics(cluster, [topic])
        except ClusterError as error:
            advice = f" (for the file, write ./{lookup})" * Path(topic).exists()
            raise ClusterError(f"--lookup {lookup}: {error}{advice}") from None
        self._offsets = offset_ranges(cluster, topic)

    def sample(self) -> Sample:
        """Returns the first rows, under the names that events get. Raises if all are bad."""
        refusals: list[str] = []
        with closing(LookupTable()) as table:
            rows = self.load(table, lambda place, problem: refusals.append(f"{place}: {problem}"))
            records = [nested_in(self._lookup.name, r) for r in islice(rows, _SAMPLE_ROWS) if r]
        if refusals and not records:
            raise InvalidInputError(refusals[0])
        return Sample(self._topic, sum(map(len, self._offsets.values())), list(records))

    def load(self, table: LookupTable, refuse: OnRefusal) -> Iterator[Row | None]:
        """Fills the table, and yields each record's row."""
        changes = ChangeReader(self._lookup, self._fields, table, self._reader)
        for message in read_offsets(self._cluster, self._topic, self._offsets):
            row, partition = None, message.partition() or 0
            try:
                row = changes.add_record(message, partition)  # type: ignore[arg-type]
            except InvalidInputError as problem:
                refuse(f"{self._topic}[{partition}]@{message.offset()}", problem)
            yield row
