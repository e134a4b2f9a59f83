import hashlib
import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from iblds.errors import SettingsError, SnapshotError, printable
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import LEARNER, METRICS
from iblds.learners.description import describe
from iblds.settings import check_name
from iblds_cli.options import Group, options_from
from iblds_cli.running import connect, tell, telling_of_compilation, write_whole
from iblds_cli.tables import print_table, text_table
from iblds_consumers.learning.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.learning.stream import caught_up
from iblds_consumers.runtime.administration import Administration, StoredStream
from iblds_consumers.runtime.settings import Role

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _administering(*, models_only: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Passes a command the `Administration` of the consumer that the options name."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.option("--name", default=LEARNER, help="A learner's --name, or metrics.")
        @options_from(KafkaSettings, "kafka")
        @wraps(command)
        def connected(name: str, kafka: KafkaSettings, **options: Any) -> None:
            check_name("name", name)
            if models_only and name == METRICS:
                raise SettingsError("the metrics consumer has no models: read its /metrics")
            role = Role(name, kafka.scores if name == METRICS else kafka.examples)
            command(Administration(connect(kafka), role), **options)

        return connected

    return decorate


@click.group(cls=Group)
def state() -> None:
    """Inspect and change checkpointed models. To change them, stop their workers first."""


@state.command("list")
@_as_json
@_administering(models_only=False)
def list_streams(administration: Administration, as_json: bool) -> None:
    """List the streams that have a checkpoint."""
    rows = [_overview(found) for found in administration.streams()]
    if as_json:
        click.echo(json.dumps(rows))
    else:
        headings = ["stream", "partition", "offset", "bytes"]
        print_table(text_table(headings, ([row[key] for key in headings] for row in rows)))


@state.command()
@click.argument("stream")
@_as_json
@_administering(models_only=True)
def show(administration: Administration, stream: str, as_json: bool) -> None:
    """Describe a stream's checkpointed model."""
    found = administration.find(stream)
    saved = _latest(found)
    facts = (
        _overview(found)
        | describe(saved.model)
        | {
            "waiting_queries": len(saved.room.queries),
            "model_sha256": hashlib.sha256(saved.model).hexdigest(),
        }
    )
    lines = [json.dumps(facts)] if as_json else [f"{key}: {value}" for key, value in facts.items()]
    click.echo("\n".join(map(printable, lines)))


@state.command()
@click.argument("stream")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_administering(models_only=True)
def export(administration: Administration, stream: str, file: Path) -> None:
    """Write a stream's model to FILE."""
    write_whole(file, _latest(administration.find(stream)).model)


@state.command("import")
@click.argument("stream")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Discard the stream's model and waiting queries.")
@click.option("--partition", type=int, help="Where its records go, if not by murmur2 of the key.")
@_administering(models_only=True)
def import_model(
    administration: Administration, stream: str, file: Path, replace: bool, partition: int | None
) -> None:
    """Start a stream from the model in FILE, as `evaluate --save` or `state export` wrote it."""
    model = file.read_bytes()
    try:
        facts = describe(model)
    except SnapshotError as error:
        raise SnapshotError(f"{file}: {error}") from None
    saved = STREAM_FORMAT.seal(SavedStream(model))
    partition = administration.put(stream, saved, partition=partition, replace=replace)
    learner = f"{facts['learner']} ({facts['examples']:,} examples)"
    tell(f"stream {stream}: {learner}, partition {partition}")


@state.command()
@click.argument("stream", required=False)
@click.option("--all", "everything", is_flag=True, help="Every stream, and the read positions too.")
@_administering(models_only=False)
def reset(administration: Administration, stream: str | None, everything: bool) -> None:
    """Discard a stream's state. After --all, the input is read again from its start."""
    if everything == (stream is not None):
        raise SettingsError("name one STREAM, or say --all")
    if stream is None:
        tell(f"streams discarded: {administration.reset_all()}")
    else:
        administration.reset(stream)
        tell(f"stream {stream} discarded")


@state.command()
@_administering(models_only=False)
def resume(administration: Administration) -> None:
    """Keep all state after input was lost, or its topic was re-created or widened."""
    for note in [*administration.resume(), "the checkpoints fit the input topic"]:
        tell(note)


def _latest(found: StoredStream) -> SavedStream:
    stored = found.records.open()
    with telling_of_compilation():
        return caught_up(STREAM_FORMAT.open(stored.base.state), stored.journal)


def _overview(found: StoredStream) -> dict[str, Any]:
    try:
        offset: int | str = found.records.open().last_offset
    except SnapshotError as error:
        offset = str(error)
    size = found.records.size
    return {"stream": found.stream, "partition": found.partition, "offset": offset, "bytes": size}
