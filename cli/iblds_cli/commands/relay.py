"""`iblds relay` runs a relay worker."""

import logging
import sqlite3
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click
from confluent_kafka import KafkaException

from iblds.core.times import now
from iblds.errors import ClusterError, IbldsError, InvalidInputError
from iblds.job.definition import JOB_PARTS, Job
from iblds.job.identity import check_same_job
from iblds.job.inference.labels import check_first_labels_are_final
from iblds.job.intake import Intake
from iblds.job.labels import span_ms
from iblds.kafka.cluster import Cluster
from iblds.kafka.registries import open_registry
from iblds.kafka.sampling import sample_of, topic_reader
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import RELAY, check_user_topics, create_relay_topics
from iblds.serving.decision import ANSWER_OPTIONS
from iblds.wire.records import MessageLimits, RecordReader
from iblds_cli.blocking import with_blocking_of_file
from iblds_cli.command import Command, options_file
from iblds_cli.logs import LogSettings, log_advice
from iblds_cli.lookups import check_lookups
from iblds_cli.options import (
    given_options,
    job_from,
    options_from,
    with_audit_retention,
    with_fields_from,
    with_metrics_port,
)
from iblds_cli.running import connect, end_with_parent, stop_on_signals
from iblds_consumers.relay.join.metrics import RelayCollector
from iblds_consumers.relay.worker.loop import RelayWorker
from iblds_consumers.relay.worker.pending_retention import PendingRetention
from iblds_consumers.relay.worker.progress_store import stored_identity
from iblds_consumers.runtime.settings import GroupSettings
from iblds_consumers.runtime.state.metadata import JOB_INTERFACE, MetadataStore
from iblds_consumers.runtime.telemetry.metrics import Telemetry

if TYPE_CHECKING:
    from iblds_consumers.features.stage import FeatureStage

log = logging.getLogger(__name__)


@click.command(
    cls=Command,
    example="iblds relay job.toml",
    main_options="--events-topic --labels-topic --id --label --after",
)
@job_from(*JOB_PARTS.values(), without=["interval", "quantiles", *ANSWER_OPTIONS])
@with_audit_retention
@with_metrics_port(default=0)
@options_from(KafkaSettings, "kafka")
@options_from(GroupSettings, "group")
@options_from(MessageLimits, "message_limits")
@options_from(LogSettings, "logs")
def relay(
    job: Job,
    audit_retention: str | None,
    metrics_port: int,
    kafka: KafkaSettings,
    group: GroupSettings,
    message_limits: MessageLimits,
    logs: LogSettings,
) -> None:
    """Run a worker that requests predictions for your events and joins them with their labels.

    Events and labels are matched by id. The relay never writes to your topics. Start more relays to
    share the work.
    """
    started_ms = now()
    end_with_parent()
    job.check_can_relay()
    retention_ms = (
        None if audit_retention is None else span_ms("--audit-retention", audit_retention)
    )
    if job.enrichment and (file := options_file()):
        # The history of labels depends on these, which a job file may give to the learner alone.
        names = {"task", "positive"} - given_options(by_file=False)
        job = job.with_options(**{name: file.job_options().get(name) for name in names})
    job = with_blocking_of_file(job)
    cluster = connect(kafka, logs)
    check_user_topics(cluster, {job.inputs.events, job.inputs.labels})
    check_lookups(cluster, job, message_limits)
    # This check comes before the relay joins, which would rebalance another job's consumer group.
    check_same_job(identity := stored_identity(cluster), job)
    for topic in (kafka.examples, kafka.queries, kafka.answers):
        cluster.require(topic)
    create_relay_topics(cluster, enriches=bool(job.enrichment))
    whole = with_fields_from(job, file.job_options()) if (file := options_file()) else job
    # A relay must be able to start during a broker fault, so it does not wait for this write.
    threading.Thread(target=_register, args=(cluster, whole), daemon=True).start()
    telemetry = Telemetry(RELAY, group.session_timeout)
    port = telemetry.serve(group.metrics_host, metrics_port)
    stop = stop_on_signals()
    registry = open_registry(kafka, partial(telemetry.keep_waiting, stop))
    reader = topic_reader(cluster, message_limits, registry)
    if not identity:
        _check_first_labels_are_final(cluster, job, reader)
    intake, trail = Intake(job, reader, log_advice), PendingRetention(cluster, retention_ms)
    worker = RelayWorker(
        cluster, job, group, intake, telemetry, started_ms, trail, _stage_type(job)
    )
    telemetry.registry.register(RelayCollector(lambda: worker.counts))
    log.info("worker started", extra={"consumer": RELAY, "port": port})
    try:
        worker.run(stop)
    except (sqlite3.OperationalError, OSError) as error:
        raise IbldsError(
            f"cannot keep the waiting events on disk ({error}): point TMPDIR at a folder with room"
        ) from None


def _check_first_labels_are_final(cluster: Cluster, job: Job, reader: RecordReader) -> None:
    """Samples a new job's table. A relay must be able to start during a broker fault."""
    if job.inputs.labels_topic or job.labels.default_label or job.target.horizon:
        return
    with suppress(KafkaException, TimeoutError, ClusterError, InvalidInputError):
        sample = sample_of(cluster, job.inputs.events, reader)
        check_first_labels_are_final(sample, job.fields.label or "")


def _stage_type(job: Job) -> "type[FeatureStage] | None":
    """Imports and compiles the feature stage, which would stall a relay that is in its group."""
    if not job.enrichment:
        return None
    from iblds.entities.history import warm_up
    from iblds_consumers.features.stage import FeatureStage

    if job.enrichment.entity_fields:
        warm_up()
    return FeatureStage


def _register(cluster: Cluster, job: Job) -> None:
    """Records how the job reads its events, which `state export` saves with a model."""
    try:
        metadata = MetadataStore.writable(cluster)
        metadata.write(JOB_INTERFACE, job.interface())
        metadata.flush()
    except (IbldsError, KafkaException) as error:
        log_advice(f"exported models will not take raw events, as this write failed: {error}")
