"""`iblds metrics` runs a metrics worker."""

import logging

import click

from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import METRICS
from iblds.serving.decision import Decision
from iblds_cli.command import Command
from iblds_cli.logs import LogSettings
from iblds_cli.options import options_from, with_metrics_port
from iblds_cli.running import connect, end_with_parent, stop_on_signals
from iblds_consumers.metrics.exporter import DEFAULT_MAX_SERIES, Exporter
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.runtime.settings import ConsumerRole, WorkerSettings
from iblds_consumers.runtime.telemetry.metrics import Telemetry
from iblds_consumers.runtime.worker import Worker

log = logging.getLogger(__name__)


@click.command(
    cls=Command,
    example="iblds metrics job.toml --metrics-host 0.0.0.0",
    main_options="--metrics-port --metrics-host",
)
@with_metrics_port(default=9464)
@click.option(
    "--max-series",
    type=click.IntRange(0),
    default=DEFAULT_MAX_SERIES,
    help="The maximum number of per-stream time series in one scrape. "
    "Streams beyond the limit are counted, but not exported.",
)
@options_from(
    Decision, "decision", without=["classes", "budget", "value", "cost", "blocking", "explore"]
)
@options_from(KafkaSettings, "kafka")
@options_from(WorkerSettings, "settings")
@options_from(LogSettings, "logs")
def metrics(
    metrics_port: int,
    max_series: int,
    decision: Decision,
    kafka: KafkaSettings,
    settings: WorkerSettings,
    logs: LogSettings,
) -> None:
    """Run a worker that turns the learners' scores into Prometheus metrics."""
    end_with_parent()
    cluster = connect(kafka, logs)
    telemetry = Telemetry(METRICS, settings.session_timeout)
    port = telemetry.serve(settings.metrics_host, metrics_port)
    worker = Worker(
        cluster, ConsumerRole(METRICS, kafka.scores), settings, telemetry, MetricsSupplier(decision)
    )
    telemetry.registry.register(Exporter(worker.assignment.streams, max_series))
    stop = stop_on_signals()
    host = f"[{settings.metrics_host}]" if ":" in settings.metrics_host else settings.metrics_host
    url = f"http://{host}:{port}/metrics"
    log.info("worker started", extra={"consumer": METRICS, "port": port, "series": url})
    worker.run(stop)
