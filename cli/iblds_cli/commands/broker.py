"""`iblds broker` runs Apache Kafka locally."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from iblds.errors import ClusterError, SettingsError
from iblds_cli.brokers.apache import LocalKafka
from iblds_cli.brokers.replicated import LocalCluster, count_stored_nodes
from iblds_cli.command import Command
from iblds_cli.logs import configure_logs
from iblds_cli.output import print_note
from iblds_cli.running import stop_on_signals


@click.command(cls=Command, example="iblds broker --data-dir kafka")
@click.option(
    "--port",
    type=click.IntRange(1, 65_535),
    default=9092,
    help="The port to listen on, at 127.0.0.1.",
)
@click.option(
    "--nodes",
    type=click.IntRange(1, 9),
    default=1,
    help="The number of brokers, on consecutive ports from --port. With 3, topics have 3 replicas.",
)
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder that keeps the topics between runs. By default, they are deleted on exit.",
)
def broker(port: int, nodes: int, data_dir: Path | None) -> None:
    """Run a local Apache Kafka broker until Ctrl-C. Docker is not needed.

    The first run downloads Kafka from Maven.
    """
    configure_logs()
    with ExitStack() as stack:
        folder = data_dir or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="iblds-")))
        if (stored_nodes := count_stored_nodes(folder)) not in (0, nodes):
            raise SettingsError(
                f"{folder} holds the data of {stored_nodes} node(s): use --nodes {stored_nodes}, "
                "or another --data-dir"
            )
        if port + nodes > 65_536:
            raise SettingsError(
                f"{nodes} ports from {port} would go past 65535: choose a lower --port"
            )
        kafka: LocalKafka | LocalCluster
        if nodes == 1:
            kafka = LocalKafka(folder, port, announce=print_note)
        else:
            kafka = LocalCluster(folder, range(port, port + nodes), announce=print_note)
        stop = stop_on_signals()
        stack.enter_context(kafka)
        click.echo(f"Kafka is ready at {kafka.address}")
        running = list(kafka.nodes.values()) if isinstance(kafka, LocalCluster) else [kafka]
        while not stop.wait(0.2):
            for node in [node for node in running if not node.is_running]:
                running.remove(node)
                if len(running) <= nodes // 2:
                    raise ClusterError(f"Kafka stopped: {node.last_error()}")
                print_note(f"The broker at {node.address} stopped. The others keep running.")
