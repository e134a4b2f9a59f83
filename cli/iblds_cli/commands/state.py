"""`iblds state` lists, exports, imports and resets the stored state of streams."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec
from confluent_kafka import KafkaException

from iblds.core.times import now
from iblds.errors import ClusterError, IbldsError, SettingsError, SnapshotError, printable
from iblds.evaluation.reports.terminal import print_table, text_table
from iblds.kafka.cluster import Cluster
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import LEARNER, METRICS, RELAY
from iblds.learners.description import describe
from iblds.learners.saved import MODEL_FORMAT, with_job
from iblds.serving.job_interface import LearnedUntil
from iblds_cli.command import Group
from iblds_cli.commands.rollback import history, rollback
from iblds_cli.control import report, state_admin_for, with_own_model, with_timeout
from iblds_cli.options import options_from, with_json
from iblds_cli.output import print_note, write_atomically
from iblds_cli.running import compilation_notice, connect
from iblds_cli.times import format_time, parse_time_ms
from iblds_consumers.audit.past_models import PastModels
from iblds_consumers.contract import PartitionId
from iblds_consumers.control.commands import Import, Reset
from iblds_consumers.control.placement import PARTITIONERS
from iblds_consumers.control.promotion import metrics_name_of
from iblds_consumers.control.resume import adapt_checkpoints
from iblds_consumers.control.sender import CommandSender
from iblds_consumers.control.state_admin import StateAdmin, StoredStream
from iblds_consumers.features.admin import import_history, saved_history
from iblds_consumers.learner.saved import STREAM_FORMAT, SavedStream
from iblds_consumers.learner.scores import ScoresEncoder
from iblds_consumers.learner.supplier import replay_journal
from iblds_consumers.runtime.group.discovery import consumers_with_changelogs, count_workers
from iblds_consumers.runtime.state.metadata import (
    JOB_INTERFACE,
    ExportPosition,
    MetadataStore,
    export_key,
    read_metadata,
)
from iblds_producers.publishing.publisher import flushing_outbox


def _with_state_admin(*, models_only: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Passes a command the `StateAdmin` of the consumer that the options name."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @click.option(
            "--name",
            default=LEARNER,
            help="The name of the learner, or `metrics` for the metrics consumer.",
        )
        @options_from(KafkaSettings, "kafka")
        @wraps(command)
        def connected(name: str, kafka: KafkaSettings, **options: Any) -> None:
            if models_only and name == METRICS:
                raise SettingsError("the metrics consumer has no models: read its /metrics")
            command(state_admin_for(connect(kafka), name), **options)

        return connected

    return decorate


@click.group(cls=Group, commands=[history, rollback])
def state() -> None:
    """Inspect, replace and roll back models.

    Stop the workers before `resume` and `reset --all`. The other commands work while they run.
    """


@state.command("list", example="iblds state list")
@with_json
@click.option(
    "--name",
    help="The name of a learner, or `metrics` for the metrics consumer. By default, all learners.",
)
@options_from(KafkaSettings, "kafka")
def list_streams(name: str | None, as_json: bool, kafka: KafkaSettings) -> None:
    """List the streams that have a checkpoint."""
    cluster = connect(kafka)
    names = (
        [name]
        if name
        else [n for n in consumers_with_changelogs(cluster) if n not in (METRICS, RELAY)]
    )
    rows = [
        _overview(stored) | {"name": consumer}
        for consumer in names or [LEARNER]
        for stored in state_admin_for(cluster, consumer).streams()
    ]
    if as_json:
        click.echo(json.dumps(rows))
    else:
        headings = ["stream", "partition", "offset", "bytes", "name"]
        print_table(text_table(headings, ([row[key] for key in headings] for row in rows)))


@state.command(example="iblds state show payments")
@click.argument("stream")
@with_json
@_with_state_admin(models_only=True)
def show(admin: StateAdmin, stream: str, as_json: bool) -> None:
    """Describe a stream's model as of its latest checkpoint."""
    stored = admin.find(stream)
    saved = _replayed(stored)
    model = _exportable_model(admin.cluster, stream, saved)
    history = MODEL_FORMAT.deserialize(model).entity_history
    description = (
        _overview(stored)
        | describe(saved.model)
        | {
            "waiting_queries": len(saved.join_buffer.queries),
            "model_sha256": _digest(model),
        }
        | ({"entity_history": history.sizes()} if history else {})
    )
    lines = (
        [json.dumps(description)]
        if as_json
        else [f"{key}: {value}" for key, value in description.items()]
    )
    click.echo("\n".join(map(printable, lines)))


@state.command(example="iblds state export payments tuesday.model --to 2026-03-03T14:30Z")
@click.argument("stream")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--to", help="Write the model as it was then: an ISO time, or a duration before now such as 2h."
)
@with_own_model
@_with_state_admin(models_only=True)
def export(
    admin: StateAdmin, stream: str, file: Path, to: str | None, own_model: str | None
) -> None:
    """Write a stream's model to FILE. The model of a job then takes the job's raw events."""
    cluster = admin.cluster
    if to is None:
        stored = admin.find(stream)
        saved, partition = _replayed(stored), stored.partition
        last_offset = stored.records.open().last_offset
    else:
        time_ms, partition = parse_time_ms("--to", to), admin.partition_for(stream, None)
        saved, last_offset = _state_at(admin, stream, partition, time_ms, own_model)
    write_atomically(
        file, model := _exportable_model(cluster, stream, saved, is_past=to is not None)
    )
    if to is not None and cluster.has_topic(cluster.settings.entities):
        print_note(
            "the file has no entity history, since only today's is kept: give the model the "
            "entity features too, as `iblds explain --json` shows them"
        )
    topic = cluster.describe(admin.role.input_topic)
    try:
        metadata = MetadataStore.writable(cluster)
        export_position = topic and ExportPosition(
            topic.id, partition, last_offset, saved.forwarded
        )
        metadata.write(export_key(_digest(model), stream), export_position)
        metadata.flush()
    except (ClusterError, KafkaException) as error:
        print_note(
            "the model's offset could not be recorded, so an import would learn its history "
            f"again: {error}"
        )


@state.command("import", example="iblds state import payments good.model --replace")
@click.argument("stream")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--replace", is_flag=True, help="Discard the stream's current model and waiting queries."
)
@click.option(
    "--partition",
    type=int,
    help="The partition of the stream's records in your own --examples-topic, if not by murmur2.",
)
@with_timeout
@_with_state_admin(models_only=True)
def import_model(
    admin: StateAdmin,
    stream: str,
    file: Path,
    replace: bool,
    partition: int | None,
    timeout: float,
) -> None:
    """Load the model in FILE into a stream.

    `evaluate --save` and `state export` write such files. A job skips the history that the model
    has learned.
    """
    model, cluster, role = file.read_bytes(), admin.cluster, admin.role
    try:
        description = describe(model)
    except SnapshotError as error:
        raise SnapshotError(f"{file}: {error}") from None
    export_position = read_metadata(cluster).read(export_key(_digest(model), stream))
    # In the topic that the model was exported from, offsets tell exactly what it has learned.
    is_copy = export_position and export_position.topic_id == cluster.require(role.input_topic).id
    until = _learned_until(model)
    skipped = None if is_copy else until
    imported = SavedStream(with_job(model, None), learned_until=until, imported_until=skipped)
    imported.interval = MODEL_FORMAT.deserialize(model).calibration
    imported.forwarded = (export_position.forwarded if export_position else None) or {}
    saved = STREAM_FORMAT.serialize(imported)
    is_partition_given = partition is not None
    partition = admin.partition_for(stream, partition)
    if count_workers(cluster, role.name):
        if (
            is_partition_given
            and (stored := admin.look_up(stream))
            and stored.partition != partition
        ):
            remedy = f"first discard it with {role.command('reset STREAM')}"
            raise SettingsError(f"the stream has a model on partition {stored.partition}: {remedy}")
        sender = CommandSender(cluster, role.input_topic, timeout)
        command = Import(role.name, stream, sender.send_pieces(partition, saved), replace)
        report(sender.send(command, [partition], [role.name]), "imported", "unchanged")
    else:
        admin.put(stream, saved, partition, export_position, replace=replace)
    parts = MODEL_FORMAT.deserialize(model)
    if parts.entity_history:
        print_note(import_history(cluster, stream, parts.entity_history, timeout))
    if parts.job and (names := [lookup.name for lookup in parts.job.lookups]):
        print_note(f"the model holds no table, so the job needs a --lookup of {', '.join(names)}")
    learner = f"{description['learner']} ({description['examples']:,} examples)"
    print_note(f"stream {stream}: {learner}, partition {partition}")
    if skipped and skipped.event_ms > 0:
        time = datetime.fromtimestamp(skipped.event_ms / 1_000, UTC)
        print_note(f"it has learned events up to {time:%Y-%m-%d %H:%M} UTC, which a job will skip")


@state.command(example="iblds state reset payments")
@click.argument("stream", required=False)
@click.option(
    "--all", "reset_all", is_flag=True, help="Discard every stream, and the saved offsets too."
)
@with_timeout
@_with_state_admin(models_only=False)
def reset(admin: StateAdmin, stream: str | None, reset_all: bool, timeout: float) -> None:
    """Discard a stream's state and metrics. After --all, the input is read again from its start."""
    cluster, role = admin.cluster, admin.role
    if reset_all == (stream is not None):
        raise SettingsError("give either one STREAM or --all")
    if stream is None:
        print_note(f"streams discarded: {admin.reset_all()}")
        return
    if count_workers(cluster, role.name):
        if not (partitions := [stored.partition for stored in admin.streams(stream)]):
            raise admin.missing_stream_error(stream)
        sender = CommandSender(cluster, role.input_topic, timeout)
        report(sender.send(Reset(role.name, stream), partitions, [role.name]), "reset", "unchanged")
    else:
        admin.reset(stream)
        if role.name != METRICS:
            _delete_metrics(cluster, role.name, stream)
    print_note(f"stream {stream} discarded")


@state.command(example="iblds state resume --name challenger")
@click.option(
    "--partitioner",
    type=click.Choice(list(PARTITIONERS)),
    help="The partitioner of your own --examples-topic: murmur2 as in Java, or crc32 as in "
    "librdkafka. By default, the one that the streams' partitions show.",
)
@_with_state_admin(models_only=False)
def resume(admin: StateAdmin, partitioner: str | None) -> None:
    """Keep all state and continue after the input topic has changed.

    Use it after input records were lost, or after the topic was re-created or given more
    partitions. Stop the workers first.
    """
    skipped = adapt_checkpoints(admin, partitioner)
    for note in [*skipped, "the checkpoints now match the input topic"]:
        print_note(note)


def _delete_metrics(cluster: Cluster, learner: str, stream: str) -> None:
    """Tells the metrics consumer to delete this learner's metrics for the stream."""
    with flushing_outbox(cluster) as outbox:
        deletion = ScoresEncoder(
            metrics_name_of(learner, read_metadata(cluster)), PartitionId("", 0)
        ).encode_deletion()
        outbox.send(cluster.settings.scores, stream.encode(), deletion)


def _exportable_model(
    cluster: Cluster, stream: str, saved: SavedStream, *, is_past: bool = False
) -> bytes:
    """Returns a stream's model, with the fields of its relay and the decision of its learner."""
    calibration = saved.interval and saved.interval.of_quantiles()
    if job := read_metadata(cluster).read(JOB_INTERFACE):
        decision = saved.config.decision if saved.config else job.decision
        decision = replace(decision, classes=decision.classes or job.decision.classes)
        job = msgspec.structs.replace(job, decision=decision, learned_until=saved.learned_until)
        # Only today's history is kept, and it would give a past model later events and labels.
        history = None if is_past else saved_history(cluster, job, stream)
        return with_job(saved.model, job, history, calibration)
    return with_job(saved.model, None, None, calibration) if calibration else saved.model


def _learned_until(model: bytes) -> LearnedUntil | None:
    """Returns how far a saved model has learned, which cannot include events yet to happen."""
    job = MODEL_FORMAT.deserialize(model).job
    until = job.learned_until if job else None
    return until and until._replace(event_ms=min(until.event_ms, now()))


def _digest(model: bytes) -> str:
    return hashlib.sha256(model).hexdigest()


def _replayed(stored: StoredStream) -> SavedStream:
    """Returns the stream's latest state, by replaying its journal onto its snapshot."""
    opened = stored.records.open()
    with compilation_notice():
        return replay_journal(STREAM_FORMAT.deserialize(opened.base.state), opened.journal)


def _state_at(
    admin: StateAdmin, stream: str, partition: int, time_ms: int, own_model: str | None
) -> tuple[SavedStream, int]:
    """Returns the stream's state at a time, and the last offset before that time."""
    cluster, learner = admin.cluster, admin.role.name
    try:
        with compilation_notice():
            past = PastModels(
                cluster, read_metadata(cluster), learner, stream, partition, own_model
            )
            processor, end = past.at_time(time_ms)
    except IbldsError as error:
        raise type(error)(
            f"the model of {format_time(time_ms)} cannot be rebuilt: {error}"
        ) from None
    return processor.state(), end - 1


def _overview(stored: StoredStream) -> dict[str, Any]:
    """Returns a stream's row for `state list`.

    An unreadable stream shows its error as the offset.
    """
    try:
        offset: int | str = stored.records.open().last_offset
    except SnapshotError as error:
        offset = str(error)
    size = stored.records.size
    return {"stream": stored.stream, "partition": stored.partition, "offset": offset, "bytes": size}
