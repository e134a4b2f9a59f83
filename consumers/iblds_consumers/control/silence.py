"""Tells the relays that no labels exist for an open gap, so that waiting events move on."""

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
    topic = cluster.settings.state(RELAY)
    if not count_workers(cluster, RELAY):
        raise ClusterError("no relay is running, so it is not known whether labels are missing")
    with closing(ProgressStore(cluster)) as store:
        store.catch_up()
        if not (gaps := [join.missing_labels for join in store.joins() if join.missing_labels]):
            raise SettingsError("no labels are missing, so there is no silence to accept")
        accepted = AcceptedSilence(max(now(), store.accepted_ms + 1))
        producer = cluster.command_producer()
        append(producer, topic, 0, ACCEPTANCE_KEY, ACCEPTANCE_FORMAT.serialize(accepted))
        if not store.follow_until(
            lambda: all(join.accepted_ms >= accepted.time_ms for join in store.joins()), timeout
        ):
            raise ClusterError(
                f"the relays have not applied this within {timeout:g} s, and will when they can: "
                "see `iblds status`"
            )
    return min(gaps, key=lambda gap: gap.start_ms)
