"""`iblds demo` runs the whole pipeline as child processes and shows its metrics live."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from confluent_kafka import KafkaException
from rich.console import Console
from rich.live import Live
from rich.text import Text

from iblds.errors import IbldsError, SettingsError, printable
from iblds.evaluation.reports.terminal import print_tables
from iblds.kafka.cluster import Cluster
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import create_topics
from iblds.sources.catalogue import open_source
from iblds.sources.files.opening import stem
from iblds_cli.brokers.apache import free_port, is_free
from iblds_cli.brokers.embedded import embedded_broker
from iblds_cli.children import ChildProcesses
from iblds_cli.command import Command
from iblds_cli.demo import payments, view
from iblds_cli.demo.scrape import fetch, scrape
from iblds_cli.demo.story import AccuracyStory, FraudStory
from iblds_cli.logs import configure_logs
from iblds_cli.options import LEARNER_HELP
from iblds_cli.output import print_note
from iblds_cli.running import prepare_learners, stop_on_signals

_FRAME_SECONDS = 0.25
_START_SECONDS, _LINE_WIDTH_IN_PIPE = 90, 200
# Without batching, ten processes would wake for each record and keep two cores busy.
_BATCHING = {"IBLDS_KAFKA_LINGER_MS": "40", "IBLDS_KAFKA_FETCH_WAIT_MAX_MS": "40"}
_SHIFTING_STREAM = "sine2"


@click.command(
    cls=Command, example="iblds demo --file your.csv", main_options="--duration --file --learner"
)
@click.option(
    "--duration",
    type=click.FloatRange(0),
    default=40.0,
    help="Seconds to run. With 0, it runs until Ctrl-C.",
)
@click.option(
    "--rate",
    type=click.FloatRange(1),
    default=240.0,
    help="Examples per second in each stream. The payments stream gets five times as many.",
)
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A data file or a folder of prices to play as an extra stream. Repeatable.",
)
@click.option("--learner", "spec", default="iblds", help=LEARNER_HELP)
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65_535),
    default=0,
    help="The port for Prometheus metrics. 0 picks a free port.",
)
@click.option(
    "--bootstrap-servers",
    help="The address of a Kafka cluster to use instead of the embedded broker.",
)
@click.option(
    "--kafka-config",
    type=click.Path(path_type=Path),
    help="A file of librdkafka settings for the cluster at --bootstrap-servers.",
)
def demo(
    duration: float,
    rate: float,
    files: tuple[Path, ...],
    spec: str,
    metrics_port: int,
    bootstrap_servers: str | None,
    kafka_config: Path | None,
) -> None:
    """Watch a fraud job find new kinds of fraud, and IBL-DS recover from a shift.

    Each stage runs as a separate process. On your own Kafka cluster, the demo creates temporary
    topics and deletes them at the end.
    """
    configure_logs()
    sources = {_SHIFTING_STREAM: _SHIFTING_STREAM} | _streams_from_files(files)
    if metrics_port and not is_free(metrics_port):
        raise SettingsError(f"port {metrics_port} is in use: choose another --metrics-port")
    with ExitStack() as stack:
        servers = bootstrap_servers or stack.enter_context(embedded_broker())
        kafka = KafkaSettings(servers, kafka_config, f"iblds-demo-{uuid.uuid4().hex[:6]}")
        cluster = Cluster(kafka)
        stack.callback(_delete_topics, cluster)
        create_topics(cluster, 2)
        folder = Path(stack.enter_context(TemporaryDirectory()))
        variables = {"IBLDS_BOOTSTRAP_SERVERS": servers, "IBLDS_PREFIX": kafka.prefix}
        variables |= {"IBLDS_KAFKA_CONFIG": str(kafka_config)} if kafka_config else {}
        children = stack.enter_context(
            ChildProcesses(_BATCHING | _inherited_environment() | variables, captures_output=True)
        )
        prepare_learners([spec, "hybrid"])
        stop = stop_on_signals()

        metrics_port, learner_port = metrics_port or free_port(), free_port()
        job = stack.enter_context(closing(payments.PaymentsJob(cluster, children)))
        broker_name = "the embedded broker" if cluster.is_embedded else servers
        print_note(f"Starting on {broker_name}. Metrics: http://127.0.0.1:{metrics_port}/metrics")
        print_note(f"Payments job metrics: http://127.0.0.1:{job.ports['metrics']}/metrics")
        children.start("learner", "learn", "--learner", spec, "--metrics-port", learner_port)
        children.start("metrics consumer", "metrics", "--metrics-port", metrics_port)
        job.start(folder)
        ports = {"the learner": learner_port, "the metrics consumer": metrics_port}
        ports |= {f"the payments job's {stage}": port for stage, port in job.ports.items()}
        _wait_until_started(
            lambda: [name for name in ports if not fetch(ports[name], "/readyz")], children, stop
        )
        job.start_producer(rate)
        for stream, source in sources.items():
            options = "--stream", stream, "--rate", rate, "--loop", "--query-every", 20
            children.start(f"producer of {stream}", "produce", source, *options)

        fraud, streams = FraudStory(job.simulation), {name: AccuracyStory() for name in sources}
        streams[_SHIFTING_STREAM] = AccuracyStory(f"In {_SHIFTING_STREAM}, the two classes swap")

        def news() -> Iterator[str]:
            yield from fraud.update(job.new_answers())
            figures = scrape(metrics_port)
            for stream, story in streams.items():
                yield from story.update(figures.get(stream, {}))

        def silent_streams() -> list[str]:
            return [f"the stream {name}" for name in streams.keys() - scrape(metrics_port).keys()]

        _wait_until_started(silent_streams, children, stop)  # --duration counts from here
        learner = "IBL-DS" if spec == "iblds" else spec
        _introduce(rate, learner)
        _watch({payments.STREAM: fraud, **streams}, news, duration, children, stop)
        print_tables(view.summary(fraud, streams, learner))
        queries_answered = scrape(learner_port).get("", {}).get("query_latency_seconds_count", 0)
        click.echo(f"\n{queries_answered:,.0f} queries answered")


def _introduce(rate: float, learner: str) -> None:
    text = (
        f"A fraud job gets {rate * payments.RATE_MULTIPLIER:,.0f} simulated payments a second from "
        "Kafka, and starts with no model. It learns only from chargebacks, which follow a fraud "
        f"within {payments.LABEL_SECONDS} s. Beside it, {printable(learner)} learns the stream "
        f"{_SHIFTING_STREAM}, whose two classes swap every 2,000 examples."
    )
    click.echo(f"\n{click.wrap_text(text)}\n")


def _streams_from_files(files: tuple[Path, ...]) -> dict[str, str]:
    streams: dict[str, str] = {}
    for path in map(Path.resolve, files):
        open_source(str(path))  # rejects an unreadable file before anything starts
        name = stem(path)
        while name in (*streams, _SHIFTING_STREAM, payments.STREAM):
            name += "'"
        streams[name] = str(path)
    return streams


def _inherited_environment() -> dict[str, str]:
    """Returns the environment without the IBLDS_ variables that would reconfigure the children."""
    allowed_prefixes = ("IBLDS_KAFKA_", "IBLDS_CACHE_DIR", "IBLDS_DATA_DIR", "IBLDS_STATE_KEY")
    return {
        k: v
        for k, v in os.environ.items()
        if not k.startswith("IBLDS_") or k.startswith(allowed_prefixes)
    }


def _wait_until_started(
    missing: Callable[[], list[str]], children: ChildProcesses, stop: threading.Event
) -> None:
    """Waits until `missing` names nothing. Raises if a child fails or the wait times out."""
    deadline = time.monotonic() + _START_SECONDS
    while (pending := missing()) and not stop.wait(0.1):
        children.check()
        if time.monotonic() > deadline:
            raise IbldsError(f"{pending[0]} had not started after {_START_SECONDS} s")


def _watch(
    stories: Mapping[str, FraudStory | AccuracyStory],
    news: Callable[[], Iterator[str]],
    duration: float,
    children: ChildProcesses,
    stop: threading.Event,
) -> None:
    """Prints each sentence as it happens. A terminal also gets live charts below them."""
    console, start = Console(), time.monotonic()
    with ExitStack() as stack:
        live = console.is_terminal and stack.enter_context(
            Live(console=console, auto_refresh=False)
        )
        while not stop.wait(_FRAME_SECONDS):
            children.check()
            elapsed = time.monotonic() - start
            for sentence in news():
                width = console.width if live else _LINE_WIDTH_IN_PIPE
                indents = f"{elapsed:3.0f} s  ", " " * 7
                console.print(Text(click.wrap_text(sentence, width, *indents)), soft_wrap=True)
            if live:
                shown = {name: story for name, story in stories.items() if story.curve}
                live.update(view.charts(shown, console.width), refresh=True)
            if duration and elapsed >= duration:
                break
    click.echo()


def _delete_topics(cluster: Cluster) -> None:
    if not cluster.is_embedded:
        with suppress(KafkaException):
            topics = cluster.admin.list_topics(timeout=5).topics
            if demo_topics := [
                topic for topic in topics if topic.startswith(cluster.settings.prefix)
            ]:
                wait(cluster.admin.delete_topics(demo_topics, request_timeout=5).values())
