"""`iblds query` asks a stream's model for one prediction."""

import json
from typing import Any

import click
import msgspec

from iblds.errors import InvalidInputError
from iblds.job.options import OptionsFile
from iblds.kafka.settings import KafkaSettings
from iblds.sources.files.json_files import parse_object
from iblds.wire.messages import DEFAULT_STREAM
from iblds_cli.command import Command
from iblds_cli.logs import configure_logs
from iblds_cli.options import options_from
from iblds_producers import Client


class _QueryCommand(Command):
    """A command that asks the job's own model, unless another stream is named."""

    def options_in(self, file: OptionsFile, name: str) -> dict[str, Any]:
        job = file.job_options()
        stream = None if "stream_field" in job else job.get("stream", job.get("events_topic"))
        return {"stream": stream} | file.options_of(name)


@click.command(
    cls=_QueryCommand,
    example='iblds query \'{"x1": 0.3, "x2": 0.9}\' --stream sine2',
    main_options="--stream --explain",
)
@click.argument("features")
@click.option(
    "--stream", default=DEFAULT_STREAM, help="The stream whose model makes the prediction."
)
@click.option("--query-id", help="The id of the query. By default, a random id.")
@click.option(
    "--explain",
    is_flag=True,
    help="List the features that moved the prediction most, and the nearest stored cases.",
)
@click.option(
    "--await-label", is_flag=True, help="Keep the query, and learn from it when its label arrives."
)
@click.option(
    "--timeout", type=click.FloatRange(0), default=10.0, help="Seconds to wait for the answer."
)
@options_from(KafkaSettings, "kafka")
def query(
    features: str,
    stream: str,
    query_id: str | None,
    explain: bool,
    await_label: bool,
    timeout: float,
    kafka: KafkaSettings,
) -> None:
    """Ask a stream's model for a prediction on FEATURES, a JSON object, and print the answer."""
    configure_logs()
    try:
        x = parse_object(features)
    except ValueError as error:
        raise InvalidInputError(f'FEATURES must be JSON such as {{"x1": 0.5}}: {error}') from None
    with Client(
        kafka.bootstrap_servers,
        prefix=kafka.prefix,
        kafka_config=kafka.kafka_config,
        examples_topic=kafka.examples_topic,
        queries_topic=kafka.queries_topic,
    ) as client:
        answer = client.ask(
            x,
            stream=stream,
            id=query_id,
            explain=explain,
            await_label=await_label,
            timeout=timeout,
        )
    click.echo(json.dumps(msgspec.to_builtins(answer)))
