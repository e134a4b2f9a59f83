"""Fetches the secrets of a relay's erasures, and deletes an erasure once its events are gone."""

from collections.abc import Mapping

from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.retries import Attempt
from iblds.kafka.topics import RELAY
from iblds_consumers.control.erasure_secrets import read_secret
from iblds_consumers.relay.join.erasures import ERASURE_FORMAT
from iblds_consumers.relay.join.watermarks import Barrier
from iblds_consumers.relay.worker.progress_store import ProgressStore


class ErasureRecords:
    """Maintains the erasures in the relays' state topic."""

    def __init__(self, cluster: Cluster, progress_store: ProgressStore, outbox: Outbox) -> None:
        self._cluster, self._progress_store, self._outbox = cluster, progress_store, outbox

    def fetch_secrets(self) -> bool:
        """Returns whether every erasure can be applied."""
        erasures = self._progress_store.erasures
        for secret_id in list(erasures.missing_secrets):
            with Attempt("the join is held up"):
                erasures.add_secret(secret_id, read_secret(self._cluster, secret_id))
        return not erasures.missing_secrets

    def expire(self, barrier: Barrier, log_starts: Mapping[int, int]) -> None:
        """Deletes each erasure once the pending topic holds none of the events that it hides.

        Each write is derived from committed records, so any relay may make it, or repeat it.
        """
        names, store = self._cluster.settings, self._progress_store
        if not store.erasures.next_offset:
            return
        for key, timed in store.erasures.updates(barrier.time, barrier.ends, log_starts):
            value = None if timed is None else ERASURE_FORMAT.serialize(timed)
            self._outbox.send(names.state(RELAY), key, value, 0)
