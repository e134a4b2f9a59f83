"""`iblds learn` runs a learner worker."""

import logging
from functools import partial
from pathlib import Path

import click

from iblds.core.times import parse_duration_seconds
from iblds.errors import SettingsError, SnapshotError, quoted
from iblds.job.definition import PLAIN_LEARNER, Job
from iblds.kafka.cluster import Cluster
from iblds.kafka.registries import open_registry
from iblds.kafka.relay_detector import RelayDetector
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import LEARNER, METRICS, QUERIES, READER, RELAY, check_copartitioned
from iblds.learners.preparation import check_can_be_saved
from iblds.learners.registry import LEARNERS, parse_spec
from iblds.limits import Limits
from iblds.serving.decision import Decision
from iblds.serving.horizon import Horizon
from iblds.serving.target import TargetSpec
from iblds.settings import check_name, storable
from iblds.wire.decoder import Decoder
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from iblds_cli.blocking import check_declares_blocking, predates_blocking, with_blocking_of_file
from iblds_cli.command import Command, has_job_file, options_file
from iblds_cli.job_learner import learner_of_job
from iblds_cli.logs import LogSettings, log_advice
from iblds_cli.options import LEARNER_HELP, job_from, options_from, with_metrics_port
from iblds_cli.running import (
    connect,
    end_with_parent,
    prepare_learners,
    stop_on_signals,
)
from iblds_consumers.control.promotion import claim_champion
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.learner.erasure import StateEraser
from iblds_consumers.learner.join_buffer import WaitingLimits
from iblds_consumers.learner.setup import LearnerSetup
from iblds_consumers.learner.supplier import LearnerSupplier
from iblds_consumers.relay.worker.progress_store import stored_identity
from iblds_consumers.runtime.settings import ConsumerRole, WorkerSettings
from iblds_consumers.runtime.state.metadata import Registration, read_metadata
from iblds_consumers.runtime.telemetry.metrics import Telemetry
from iblds_consumers.runtime.worker import LearnerServices, Worker

log = logging.getLogger(__name__)


@click.command(
    cls=Command,
    example="iblds learn job.toml --name challenger --learner blend --shadow",
    main_options="--learner --task --positive --name --shadow",
)
@click.option(
    "--learner",
    "spec",
    help=f"{LEARNER_HELP} The default is hybrid for a new job or regression, and otherwise iblds.",
)
@click.option(
    "--name",
    help="A name for an additional learner, which gets its own consumer group, state and metrics.",
)
@click.option(
    "--shadow",
    is_flag=True,
    help="Learn, but leave queries to the champion until `iblds promote`. Needs --name.",
)
@click.option(
    "--template",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A saved model file that each new stream starts from.",
)
@click.option(
    "--expire-idle",
    help="Delete a stream that has had no record or query for this long, such as 30d.",
)
@click.option(
    "--reasons",
    type=click.IntRange(0, 20),
    default=0,
    help="Add this many reasons to each answer that flags the --positive class.",
)
@with_metrics_port(default=0)
@job_from(Fields, TargetSpec, Decision)
@options_from(KafkaSettings, "kafka")
@options_from(WorkerSettings, "settings")
@options_from(Limits, "limits")
@options_from(MessageLimits, "message_limits")
@options_from(WaitingLimits, "waiting_limits")
@options_from(LogSettings, "logs")
def learn(
    spec: str | None,
    name: str | None,
    shadow: bool,
    template: Path | None,
    expire_idle: str | None,
    reasons: int,
    metrics_port: int,
    job: Job,
    kafka: KafkaSettings,
    settings: WorkerSettings,
    limits: Limits,
    message_limits: MessageLimits,
    waiting_limits: WaitingLimits,
    logs: LogSettings,
) -> None:
    """Run a worker that keeps one model for each stream, and answers queries.

    Start more workers to share the partitions.
    """
    end_with_parent()
    job = with_blocking_of_file(job)
    fields, target, decision, task = job.fields, job.target, job.decision, job.target.task
    horizon = Horizon.of(target.horizon, fields.label) if target.horizon else None
    _check_options(name, shadow)
    _check_label_for_horizon(horizon, fields)
    decision.check_is_complete()
    if reasons and decision.positive is None:
        raise SettingsError("--reasons explains flagged answers: name their class in --positive")
    idle_ms, model = _idle_ms(expire_idle), template.read_bytes() if template else None
    cluster = connect(kafka, logs)
    for topic in (kafka.examples, kafka.scores, kafka.answers):
        cluster.require(topic)
    if not shadow:
        check_copartitioned(cluster)
    check_declares_blocking(cluster, decision, partial(_has_default_label, cluster))
    role = ConsumerRole(name or LEARNER, kafka.examples, kafka.scores, fields.label)
    telemetry = Telemetry(role.name, settings.session_timeout)
    port = telemetry.serve(settings.metrics_host, metrics_port)
    if spec is None:
        is_plain = job.suits_plain_learner and not has_job_file()
        spec = PLAIN_LEARNER if is_plain else learner_of_job(cluster, role.name, model)
    prepare_learners([spec], task, with_spreads=target.needs_spreads)
    check_can_be_saved(spec, task)
    stop = stop_on_signals()
    decoder = Decoder(
        message_limits,
        fields,
        keeps_label=horizon is not None,
        registry=open_registry(kafka, partial(telemetry.keep_waiting, stop)),
        examples_topic=kafka.examples,
        queries_topic=kafka.queries,
        on_advice=log_advice,
    )
    relay = RelayDetector(cluster)
    relay.refresh()
    supplier = LearnerSupplier(
        spec,
        name=name or parse_spec(spec)[0],
        decoder=decoder,
        limits=limits,
        waiting_limits=waiting_limits,
        shares_topic=kafka.examples == kafka.queries,
        task=task,
        decision=decision,
        interval=target.interval,
        quantiles=target.quantiles,
        horizon=horizon,
        template=model,
        has_relay=lambda: relay.has_relay,
    )
    if job.has_weights:
        supplier.blank_learner().check_takes_weights()
    try:
        supplier.new_learner()
    except (SettingsError, SnapshotError) as error:
        raise type(error)(f"--template {template}: {error}") from None
    services = LearnerServices(
        QueryResponder(supplier, reasons),
        StateEraser(supplier),
        Registration(supplier.name, shadow, predates_blocking(read_metadata(cluster))),
        LearnerSetup(supplier.config, fields, storable(message_limits), model is not None),
        relay,
        idle_ms,
    )
    worker = Worker(cluster, role, settings, telemetry, supplier, services)
    champion = claim_champion(cluster, role.name, is_shadow=shadow)
    if champion != role.name and not shadow:
        log_advice(
            f"{champion} answers the queries, so this learner is a shadow until "
            f"`iblds promote {role.name}`"
        )
    log_fields = {"consumer": role.name, "learner": spec, "port": port, "answers": kafka.answers}
    log.info("worker started", extra=log_fields)
    worker.run(stop)


def _has_default_label(cluster: Cluster) -> bool:
    if (file := options_file()) and file.is_job:
        return file.job_options().get("default_label") not in (None, "")
    return bool(stored_identity(cluster).get("default_label"))


def _check_options(name: str | None, shadow: bool) -> None:
    if name is not None:
        check_name("name", name)
    # An unnamed learner's metrics are labelled with its algorithm, so those names are reserved too.
    if name in (LEARNER, METRICS, RELAY, QUERIES, READER, *LEARNERS):
        raise SettingsError(f"the name {name} is taken: try one such as {name}-2")
    if shadow and name is None:
        raise SettingsError("--shadow needs a --name, or it would share the champion's state")


def _check_label_for_horizon(horizon: Horizon | None, fields: Fields) -> None:
    """Rejects a job file that has a horizon but names the label field only under [relay].

    The learner would otherwise use the label's current value as a feature `y`, which no query has.
    """
    file = options_file()
    if horizon and fields.label is None and file and "label" in file.tables.get("relay", {}):
        raise SettingsError(f"{file.path}: with a horizon, move `label` from [relay] to the top")


def _idle_ms(duration: str | None) -> int | None:
    if duration is None:
        return None
    if (
        not duration.strip()[-1:].isalpha()
        or not 1 <= (seconds := parse_duration_seconds(duration) or 0) < 1e10
    ):
        raise SettingsError(
            f"--expire-idle must be a duration such as 12h or 30d, not {quoted(duration)}"
        )
    return round(seconds * 1_000)
