import click

from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import DEFAULT_PARTITIONS, create_topics
from iblds_cli.options import Group, options_from
from iblds_cli.running import connect


@click.group(cls=Group)
def topics() -> None:
    """Create or check the topics."""


@topics.command()
@click.option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    help=f"By default those of the examples topic, or {DEFAULT_PARTITIONS}.",
)
@click.option("--replication", type=click.IntRange(1, 1_000), help="By default, the broker's own.")
@options_from(KafkaSettings, "kafka")
def create(partitions: int | None, replication: int | None, kafka: KafkaSettings) -> None:
    """Create the topics that are missing, and check the others."""
    for topic, count in create_topics(connect(kafka), partitions, replication).items():
        click.echo(f"{topic}: {count} partition{'s' * (count != 1)}")
