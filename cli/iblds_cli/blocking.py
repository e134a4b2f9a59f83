"""Refuses to start a new live job that flags events and has not said whether it blocks them."""

from collections.abc import Callable

from iblds.errors import SettingsError
from iblds.kafka.cluster import Cluster
from iblds.serving.decision import Decision
from iblds_consumers.runtime.state.metadata import MetadataStore, read_metadata, registration_key


def check_declares_blocking(
    cluster: Cluster, decision: Decision, has_default_label: Callable[[], bool]
) -> None:
    is_undeclared = decision.has_rule and decision.blocking is None and has_default_label()
    if is_undeclared and not predates_blocking(read_metadata(cluster)):
        raise SettingsError(
            "say whether flagged events are stopped, since a stopped event gets no label and must "
            "not get the default one: give --blocking or --no-blocking, or put `blocking = true` "
            "or `blocking = false` at the top of the job file"
        )


def predates_blocking(metadata: MetadataStore) -> bool:
    """Tells whether release 0.2 started the job, which had no way to say so."""
    learners = metadata.names_under(registration_key("").key)
    registrations = (metadata.read(registration_key(learner)) for learner in learners)
    return any(registration and registration.predates_blocking for registration in registrations)
