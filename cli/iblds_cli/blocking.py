"""Finds out whether a live job blocks its flags, and refuses a new job that does not say."""

from collections.abc import Callable

from iblds.errors import SettingsError
from iblds.job.definition import Job
from iblds.kafka.cluster import Cluster
from iblds.serving.decision import Decision
from iblds_cli.command import options_file
from iblds_consumers.runtime.state.metadata import MetadataStore, read_metadata, registration_key


def with_blocking_of_file(job: Job) -> Job:
    """All stages must agree on `blocking`, even if the job file has it in another stage's table."""
    if job.decision.blocking is None and (file := options_file()):
        return job.with_options(blocking=file.job_options().get("blocking"))
    return job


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
    """Tells whether release 0.2 started the job, which had no `blocking` option."""
    learners = metadata.names_under(registration_key("").key)
    registrations = (metadata.read(registration_key(learner)) for learner in learners)
    return any(registration and registration.predates_blocking for registration in registrations)
