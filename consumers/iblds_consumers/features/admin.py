"""Reads a job's entity history, and sends commands to its feature stage, on the operator's side."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple

import msgspec

from iblds.core.events import Example
from iblds.core.values import hash_id
from iblds.entities.encoding import entity_hashes, entity_keys
from iblds.entities.history import EntityHistory
from iblds.entities.saved import HISTORY_FORMAT, SavedHistory, split
from iblds.errors import ClusterError
from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import append
from iblds.kafka.reading import last_stable_offset, read_offsets
from iblds.kafka.topics import RELAY, create_relay_topics
from iblds.serving.job_interface import JobInterface
from iblds_consumers.features.changelog import IMPORT_KEY, MAX_RECORD_BYTES, ChangelogReader
from iblds_consumers.features.formats import (
    COMMAND_KEY,
    STAGE_COMMAND_FORMAT,
    EraseEntities,
    ImportHistory,
    Recount,
    StageCommand,
)
from iblds_consumers.relay.worker.progress_store import (
    ProgressStore,
    read_progress,
    stored_identity,
)
from iblds_consumers.runtime.group.discovery import count_workers

_LABELS_PER_COMMAND = 2_000


def read_history(cluster: Cluster) -> EntityHistory | None:
    """Returns the job's history as of its last commit, if it has one."""
    changelog = ChangelogReader(None)
    if cluster.has_topic(topic := cluster.settings.entities):
        for record in read_offsets(
            cluster, topic, {0: range(last_stable_offset(cluster, topic, 0))}
        ):
            changelog.apply(record.key() or b"", record.value() or b"")
    return changelog.history


def saved_history(cluster: Cluster, job: JobInterface, stream: str) -> SavedHistory | None:
    """Returns a stream's history, without what a stopped relay has yet to erase."""
    if not cluster.has_topic(cluster.settings.entities):
        return None
    commands = map(STAGE_COMMAND_FORMAT.deserialize, read_progress(cluster).stage_commands.values())
    if (history := read_history(cluster)) is None:
        return None
    for command in commands:
        if isinstance(command, EraseEntities):
            scope = command.stream if job.stream_field else None
            history.erase(command.entities, command.ids, scope)
    return history.saved(stream if job.stream_field else None)


class ErasedEntities(NamedTuple):
    """What an erasure did to the entity history."""

    fields: set[str]
    """The entity fields among those that it names."""
    rows: int | None = 0
    """None if no relay is running. The next one then erases them at its start."""


def erase_entities(
    cluster: Cluster,
    stream: str | None,
    ids: Sequence[str],
    values: Sequence[tuple[str, str]],
    timeout: float,
) -> ErasedEntities:
    fields = set(_entity_fields(cluster))
    named = [(field.casefold(), text) for field, text in values if field.casefold() in fields]
    if not (named or (fields and ids)):
        return ErasedEntities(set())
    hashes = [int(entity_hashes(field, [text])[0]) for field, text in named]
    before = _erased_rows(cluster)
    is_done = _send(cluster, [EraseEntities(stream, hashes, list(map(hash_id, ids)))], timeout)
    rows = _erased_rows(cluster) - before if is_done else None
    return ErasedEntities({field for field, _ in named}, rows)


def recount_labels(
    cluster: Cluster,
    stream: str,
    partition: int,
    changes: Sequence[tuple[range, int]],
    timeout: float,
) -> bool:
    """Takes the labels of the stream's examples out of the history, or with the sign 1 back in.

    Returns whether the job has a history.
    """
    identity = stored_identity(cluster)
    if fields := _entity_fields(cluster):
        scope = stream if identity["stream_field"] else None
        commands = (
            command
            for offsets, sign in changes
            for command in _recounts(
                _examples(cluster, stream, partition, offsets), fields, scope, sign
            )
        )
        _send(cluster, commands, timeout)
    return bool(fields)


def import_history(cluster: Cluster, stream: str, saved: SavedHistory, timeout: float) -> str:
    """Sends a saved model's history to the stage, and returns a note for the operator."""
    wanted = [name.casefold() for name in saved.spec.entities]
    if stored_identity(cluster) and _entity_fields(cluster) != wanted:
        return f"warning: the model needs --entities {','.join(wanted)}, which this job lacks"
    create_relay_topics(cluster, enriches=True)
    producer, topic = cluster.command_producer(), cluster.settings.entities
    offsets = [
        append(producer, topic, 0, IMPORT_KEY, HISTORY_FORMAT.serialize(part))
        for part in split(saved, MAX_RECORD_BYTES)
    ]
    _send(cluster, [ImportHistory(stream, offsets[0], offsets[-1] + 1)], timeout)
    return "the job takes over the model's entity history, unless its topics give it one"


def _erased_rows(cluster: Cluster) -> int:
    return progress.erased_rows if (progress := read_progress(cluster).stage_progress()) else 0


def _entity_fields(cluster: Cluster) -> list[str]:
    return list(filter(None, stored_identity(cluster).get("entities", "").split(",")))


def _examples(cluster: Cluster, stream: str, partition: int, offsets: range) -> Iterator[Example]:
    """Yields the relay's examples, which are the only ones that the entity history counts."""
    decode = msgspec.json.Decoder(Example).decode
    for record in read_offsets(cluster, cluster.settings.examples, {partition: offsets}):
        value = record.value() or b""
        if record.key() == stream.encode() and b".log_seconds_since_last" in value:
            with suppress(msgspec.DecodeError):
                if (example := decode(value)).y is not None:
                    yield example


def _recounts(
    examples: Iterator[Example], fields: list[str], stream: str | None, sign: int
) -> Iterator[Recount]:
    while batch := list(islice(examples, _LABELS_PER_COMMAND)):
        keys = entity_keys(fields, [example.x for example in batch], [stream] * len(batch))
        times_ms = [example.time_ms or 0 for example in batch]
        yield Recount(keys, times_ms, [e.y for e in batch if e.y is not None], sign)


def _send(cluster: Cluster, commands: Iterable[StageCommand], timeout: float) -> bool:
    """Waits until the stage has applied the commands. Returns False if no relay is running."""
    topic, keys, end = cluster.settings.state(RELAY), set(), 0
    producer = cluster.command_producer()
    for command in commands:
        keys.add(key := COMMAND_KEY + uuid.uuid4().hex.encode())
        end = append(producer, topic, 0, key, STAGE_COMMAND_FORMAT.serialize(command)) + 1
    if not keys or not count_workers(cluster, RELAY):
        return False
    with closing(ProgressStore(cluster)) as store:
        if store.follow_until(
            lambda: store.position >= end and keys.isdisjoint(store.stage_commands), timeout
        ):
            return True
    raise ClusterError(
        f"the relay has not changed the entity history within {timeout:g} s, and will when it "
        "can: see `iblds status`"
    )
