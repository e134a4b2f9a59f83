"""Tells the relays that an open gap in the labels is real, so that waits may end in it."""

import time
from contextlib import closing

from iblds.core.times import now
from iblds.errors import ClusterError, SettingsError
from iblds.job.policy import Gap
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import append
from iblds.kafka.topics import RELAY
from iblds_consumers.relay.join.guard import ACCEPTANCE_FORMAT, AcceptedSilence
from iblds_consumers.relay.worker.progress_store import ACCEPTANCE_KEY, ProgressStore
from iblds_consumers.runtime.group.discovery import count_workers


def accept_missing_labels(cluster: Cluster, timeout: float) -> Gap:
    """Returns the gap, once every join has applied the acceptance."""
    topic, deadline = cluster.settings.state(RELAY), time.monotonic() + timeout
    if not count_workers(cluster, RELAY):
        raise ClusterError("no relay is running, so it is not known whether labels are missing")
    with closing(ProgressStore(cluster)) as store:
        store.catch_up(cluster)
        if not (gaps := [join.missing_labels for join in store.joins() if join.missing_labels]):
            raise SettingsError("no labels are missing, so there is no silence to accept")
        accepted = AcceptedSilence(max(now(), store.accepted_ms + 1))
        producer = cluster.producer({"message.timeout.ms": 60_000}, linger_ms=0)
        append(producer, topic, 0, ACCEPTANCE_KEY, ACCEPTANCE_FORMAT.serialize(accepted))
        while any(join.accepted_ms < accepted.time_ms for join in store.joins()):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"the relays have not applied this within {timeout:g} s, and will when they "
                    "can: see `iblds status`"
                )
            store.follow(0.1)
    return min(gaps, key=lambda gap: gap.start_ms)
