"""Finds and changes the champion, which is the learner that answers queries."""

import time
from contextlib import closing

from iblds.errors import ClusterError, SettingsError, listed, quoted
from iblds.kafka.cluster import Cluster
from iblds.kafka.topics import QUERIES, check_copartitioned
from iblds_consumers.runtime.group.discovery import count_workers
from iblds_consumers.runtime.state.metadata import (
    CHAMPION,
    Champion,
    MetadataStore,
    position_key,
    registration_key,
)


def champions_among(learners: list[str], metadata: MetadataStore) -> list[str]:
    """Returns the champion or, if none is recorded, all learners that run without --shadow."""
    if champion := metadata.read(CHAMPION):
        return [champion.name]
    registrations = {name: metadata.read(registration_key(name)) for name in learners}
    return [
        name
        for name, registration in registrations.items()
        if not (registration and registration.is_shadow)
    ]


def claim_champion(cluster: Cluster, name: str, *, is_shadow: bool) -> str | None:
    """Makes a starting learner the champion if there is none, and returns the champion's name.

    Of two claims at once the later one counts, and the workers of both learners follow it.
    """
    metadata = MetadataStore.writable(cluster)
    metadata.catch_up()
    champion = stored = metadata.read(CHAMPION)
    if is_shadow and stored == Champion(name, 0):  # only a promotion overrides --shadow
        champion = None
    elif stored is None and not is_shadow:
        champion = Champion(_last_to_answer(cluster, metadata) or name, 0)
    if champion != stored:
        metadata.write(CHAMPION, champion)
        metadata.flush()
    return champion.name if champion else None


def _last_to_answer(cluster: Cluster, metadata: MetadataStore) -> str | None:
    """Returns the learner that has answered queries so far, unless it has become a shadow."""
    position = metadata.read(position_key(cluster.settings.group(QUERIES), 0))
    registration = position and metadata.read(registration_key(position.learner))
    return position.learner if position and registration and not registration.is_shadow else None


def metrics_name_of(learner: str, metadata: MetadataStore) -> str:
    """Returns the name that a learner has in its answers and metrics."""
    registration = metadata.read(registration_key(learner))
    return registration.metrics_name if registration else learner


def find_learner(name: str, learners: list[str], metadata: MetadataStore) -> str:
    """Finds a learner by its name, or by the name in its answers, such as `hybrid`."""
    for learner in learners:
        if name in (learner, metrics_name_of(learner, metadata)):
            return learner
    raise SettingsError(
        f"there is no learner {quoted(name)}; known learners: {listed(learners) or 'none'}"
    )


def make_champion(cluster: Cluster, name: str, timeout: float) -> None:
    """Promotes a learner, and waits until it has taken over every partition of the queries."""
    check_copartitioned(cluster)
    if not count_workers(cluster, name):
        raise ClusterError(f"{name} has no worker, so queries would go unanswered: start one first")
    names, deadline = cluster.settings, time.monotonic() + timeout
    waiting = set(range(cluster.require(names.queries).partitions))
    with closing(MetadataStore.writable(cluster)) as metadata:
        metadata.catch_up()
        term = (metadata.read(CHAMPION) or Champion("", 0)).term + 1
        metadata.write(CHAMPION, Champion(name, term))
        metadata.flush()
        while waiting and time.monotonic() < deadline:
            metadata.follow(0.1)
            positions = {
                partition: metadata.read(position_key(names.group(QUERIES), partition))
                for partition in waiting
            }
            waiting -= {
                partition
                for partition, position in positions.items()
                if position and (position.learner, position.term) == (name, term)
            }
    if waiting:
        raise ClusterError(
            f"{name} is the champion, but its workers have not taken over {len(waiting)} "
            f"partition(s) within {timeout:g} s: see `iblds status`"
        )
