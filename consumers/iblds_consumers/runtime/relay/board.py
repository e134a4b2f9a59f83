"""The committed progress of all relays, which each of them follows."""

from confluent_kafka import OFFSET_BEGINNING

from iblds.errors import ClusterError, SnapshotError
from iblds.kafka.cluster import Cluster
from iblds.kafka.topics import RELAY
from iblds.storage.formats import Format, T
from iblds_consumers.relay.progress import JOIN_FORMAT, SOURCE_FORMAT, JoinProgress, SourceProgress
from iblds_consumers.runtime.relay.reader import Reader, Source

_BATCH = 5_000


class Board:
    def __init__(self, cluster: Cluster) -> None:
        self._topic = cluster.settings.state(RELAY)
        self._reader = Reader(cluster, self._refuse_gap)
        self._reader.start(Source(self._topic, 0), OFFSET_BEGINNING)
        self._latest: dict[bytes | None, bytes | None] = {}
        self.position = 0

    def follow(self) -> None:
        for _, records, position in self._reader.read(_BATCH):
            self.position = position
            self._latest |= {record.key(): record.value() for record in records}

    def of_source(self, source: Source) -> SourceProgress | None:
        return self._opened(source, SOURCE_FORMAT)

    def of_join(self, source: Source) -> JoinProgress | None:
        return self._opened(source, JOIN_FORMAT)

    def close(self) -> None:
        self._reader.close()

    def _opened(self, source: Source, format: Format[T]) -> T | None:
        stored = self._latest.get(key_of(source))
        try:
            return format.open(stored) if stored else None
        except SnapshotError as error:
            raise SnapshotError(f"{self._topic}, at {source}: {error}") from None

    def _refuse_gap(self, source: Source) -> None:
        raise ClusterError(f"{self._topic} has lost records while the relay was running")


def key_of(source: Source) -> bytes:
    return str(source).encode()
