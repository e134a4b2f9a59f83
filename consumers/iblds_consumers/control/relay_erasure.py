"""Sends an erasure to the relays, which must drop the matching events that wait for a label."""

import uuid
from contextlib import closing

from iblds.core.erasure import Erasure
from iblds.core.times import now
from iblds.errors import ClusterError
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import append
from iblds.kafka.topics import RELAY
from iblds_consumers.relay.join.erasures import ERASURE_FORMAT, TimedErasure
from iblds_consumers.relay.worker.progress_store import ERASURE_KEY, ProgressStore
from iblds_consumers.runtime.group.discovery import count_workers
from iblds_consumers.runtime.group.reader import SourcePartition


def send_erasure_to_relays(
    cluster: Cluster, erasure: Erasure, stream: str | None, timeout: float
) -> None:
    """Writes an erasure to the relay's state topic, and waits until every join applies it.

    If no relay is running, there is no wait: a relay reads erasures before it sends anything.
    """
    names = cluster.settings
    key, value = ERASURE_KEY + uuid.uuid4().hex.encode(), TimedErasure(erasure, stream, now())
    producer = cluster.command_producer()
    offset = append(producer, names.state(RELAY), 0, key, ERASURE_FORMAT.serialize(value))
    if not count_workers(cluster, RELAY):
        return
    joins = [
        SourcePartition(names.pending, partition)
        for partition in range(cluster.require(names.pending).partitions)
    ]
    with closing(ProgressStore(cluster)) as store:

        def is_applied() -> bool:
            progresses = map(store.join_progress, joins)
            return all(progress and progress.erasure_offset > offset for progress in progresses)

        if not store.follow_until(is_applied, timeout):
            raise ClusterError(
                f"the relays did not apply the erasure within {timeout:g} s, so it was not sent "
                "to the learners: see `iblds status`, and try again"
            )
