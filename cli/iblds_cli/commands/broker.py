import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from iblds.errors import ClusterError
from iblds_cli.brokers.apache import LocalKafka
from iblds_cli.logs import configure_logs
from iblds_cli.options import Command
from iblds_cli.running import stop_on_signals, tell


@click.command(cls=Command)
@click.option("--port", type=click.IntRange(1, 65_535), default=9092, help="On 127.0.0.1.")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keeps the topics between runs. By default they go with the broker.",
)
def broker(port: int, data_dir: Path | None) -> None:
    """Run a one-node Apache Kafka on loopback until Ctrl-C, with no Docker.

    The first run fetches Kafka's Maven artifacts.
    """
    configure_logs()
    with ExitStack() as stack:
        folder = data_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="iblds-")))
        kafka = LocalKafka(folder, port, announce=tell)
        stop = stop_on_signals()
        stack.enter_context(kafka)
        click.echo(f"Kafka is ready at {kafka.address}")
        while not stop.wait(0.2):
            if not kafka.is_running:
                raise ClusterError(f"Kafka stopped: {kafka.last_words()}")
