"""`iblds serve` runs the HTTP gateway."""

import logging

import click

from iblds.errors import SettingsError, needs_extra
from iblds.job.definition import JOB_PARTS, Job
from iblds.job.identity import check_same_job
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import create_relay_topics
from iblds.limits import Limits
from iblds.serving.decision import ANSWER_OPTIONS
from iblds.wire.records import MessageLimits, RecordReader
from iblds_cli.command import WholeJobCommand
from iblds_cli.logs import LogSettings
from iblds_cli.options import job_from, options_from
from iblds_cli.running import connect, end_with_parent, stop_on_signals
from iblds_consumers.control.status.gathering import read_status
from iblds_consumers.control.status.problems import report_of
from iblds_consumers.relay.worker.progress_store import stored_identity
from iblds_producers.gateway.settings import GatewaySettings
from iblds_producers.gateway.translation import RequestTranslator

log = logging.getLogger(__name__)


@click.command(
    cls=WholeJobCommand,
    example="iblds serve job.toml --port 8080",
    main_options="--host --port --token",
)
@options_from(GatewaySettings, "settings")
@job_from(
    *JOB_PARTS.values(), without=["task", "interval", "quantiles", "blocking", *ANSWER_OPTIONS]
)
@options_from(KafkaSettings, "kafka")
@options_from(Limits, "limits")
@options_from(MessageLimits, "message_limits")
@options_from(LogSettings, "logs")
def serve(
    settings: GatewaySettings,
    job: Job,
    kafka: KafkaSettings,
    limits: Limits,
    message_limits: MessageLimits,
    logs: LogSettings,
) -> None:
    """Run an HTTP gateway that answers queries and accepts examples and labels.

    With a job file, the gateway reads records as that job's relay does, and the events that it
    receives wait in the relay for their labels. /openapi.json describes the routes.
    """
    end_with_parent()
    try:
        from iblds_producers.gateway import server
        from iblds_producers.gateway.limits import RequestLimiter
    except ImportError:
        raise SettingsError(needs_extra("the gateway", "serve")) from None
    with server.listen(settings) as listener:
        cluster = connect(kafka, logs)
        if job.inputs.events_topic:
            job.check_can_relay()
            if job.enrichment:  # with its topic, the learners would wait for a feature stage
                check_same_job(stored_identity(cluster), job)
            create_relay_topics(cluster, enriches=bool(job.enrichment))
        translator = RequestTranslator(kafka, job, RecordReader(message_limits), limits)
        limiter = RequestLimiter(settings, message_limits.max_message_bytes)
        log.info("worker started", extra={"consumer": "gateway", "port": listener.getsockname()[1]})
        stop = stop_on_signals()  # the server has its own handlers, and passes the signal on
        server.serve(
            listener,
            cluster,
            translator,
            limiter,
            lambda: report_of(read_status(cluster)),
            stop.is_set,
        )
