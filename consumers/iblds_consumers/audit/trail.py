"""Finds an id in the audit trail, which is the pending topic with a longer retention."""

from iblds.core.times import now
from iblds.core.values import hash_id
from iblds.errors import ClusterError, InvalidInputError, quoted
from iblds.job.entries import BLOCK_FORMAT, PAGE_ENTRIES, decode_page, number_at
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import read_to_end
from iblds_consumers.audit.events import PastEvent, past_events
from iblds_consumers.control.erasure_secrets import read_secret
from iblds_consumers.relay.join.index import MAX_ENTRIES_PER_KIND
from iblds_consumers.relay.join.matching import NumberedEntry
from iblds_consumers.relay.join.past_ids import has_past_id
from iblds_consumers.relay.worker.progress_store import read_progress
from iblds_consumers.runtime.group.reader import SourcePartition
from iblds_consumers.runtime.state.metadata import AUDIT_RETENTION, MetadataStore

_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000}


class AuditTrail:
    """A job's audit trail. It reads one partition of the pending topic for each id."""

    def __init__(self, cluster: Cluster, metadata: MetadataStore) -> None:
        self._cluster, self._names = cluster, cluster.settings
        if not cluster.has_topic(self._names.pending):
            raise ClusterError(
                f"the prefix {self._names.prefix} has no relay, and only a job's relay keeps "
                "events and their answers: give the job file, or get the model of that time with "
                "`iblds state export --to`"
            )
        if (retention_ms := metadata.read(AUDIT_RETENTION)) is None:
            raise ClusterError("the job has no audit trail yet: start its relay")
        if not retention_ms:
            raise ClusterError("the job keeps no audit trail, as its --audit-retention is 0")
        self._retention_ms = retention_ms
        self._store = store = read_progress(cluster)
        for secret_id in list(store.erasures.missing_secrets):
            store.erasures.add_secret(secret_id, read_secret(cluster, secret_id))

    @property
    def last_erasure_ms(self) -> int:
        return self._store.erasures.latest_ms

    def events(self, id: str, stream: str | None) -> list[PastEvent]:
        """Returns the events with this id, or raises an error that says why there is none."""
        key = hash_id(id)
        partition = key % self._cluster.require(self._names.pending).partitions
        progress = self._store.join_progress(SourcePartition(self._names.pending, partition))
        found = past_events(*self._entries(key, partition), progress) if progress else []
        chosen = [event for event in found if stream in (None, event.stream)]
        recent = [event for event in chosen if event.read_ms >= now() - self._retention_ms]
        if shown := [event for event in recent if not self._is_erased(event)]:
            return shown
        if recent:
            raise InvalidInputError(f"the event {quoted(id)} was erased by `iblds forget`")
        if chosen or (not found and self._was_seen(key, partition)):
            raise InvalidInputError(
                f"the event {quoted(id)} has expired: the audit trail keeps an event for "
                f"{_as_duration(self._retention_ms)}, which --audit-retention sets"
            )
        place = "" if stream is None else f" in the stream {quoted(stream)}"
        raise InvalidInputError(
            f"the id {quoted(id)} is unknown{place}: the relay has read no such event. A query "
            "that awaits no label is not kept, and a refused event is in `iblds dead-letters`"
        )

    def _is_erased(self, event: PastEvent) -> bool:
        return self._store.erasures.is_erased(event.stream, event.timestamp, event.query)

    def _entries(self, key: int, partition: int) -> tuple[list[NumberedEntry], dict[int, int]]:
        """Returns the entries of a key, and the time of each block that has one."""
        pattern, block_times_ms = key.to_bytes(8, "little", signed=True), {}
        by_kind: dict[int, list[NumberedEntry]] = {}
        for record in read_to_end(self._cluster, self._names.pending, [partition]):
            if pattern not in (value := record.value() or b""):
                continue
            block_times_ms[offset := record.offset() or 0] = record.timestamp()[1]
            for page_number, page in enumerate(BLOCK_FORMAT.deserialize(value).pages):
                first = number_at(offset) + page_number * PAGE_ENTRIES
                for number, entry in enumerate(decode_page(page), first):
                    of_kind = by_kind.setdefault(entry[1], [])
                    if entry[0] == key and len(of_kind) < MAX_ENTRIES_PER_KIND:
                        of_kind.append((number, entry))
        return [item for of_kind in by_kind.values() for item in of_kind], block_times_ms

    def _was_seen(self, key: int, partition: int) -> bool:
        cluster, topic = self._cluster, self._names.past_ids
        records = read_to_end(cluster, topic, [partition]) if cluster.has_topic(topic) else ()
        return any(has_past_id(record.value() or b"", key) for record in records)


def _as_duration(time_ms: int) -> str:
    unit = next((unit for unit, length in _UNITS.items() if time_ms % length == 0), "s")
    return f"{time_ms / _UNITS[unit]:g}{unit}"
