"""Checks a job's lookups before a command creates the job's topics or stores its identity."""

from iblds.job.definition import Job
from iblds.kafka.cluster import Cluster
from iblds.kafka.registries import open_registry
from iblds.wire.records import MessageLimits, RecordReader


def check_lookups(cluster: Cluster, job: Job, limits: MessageLimits | None = None) -> None:
    """Raises for a table that is absent or has no key."""
    if job.lookups:
        # The readers of files are slow to import, and other jobs do not need them.
        from iblds_consumers.features.tables import sample_tables

        registry = open_registry(cluster.settings, lambda: False)
        sample_tables(cluster, job, RecordReader(limits or MessageLimits(), registry))
