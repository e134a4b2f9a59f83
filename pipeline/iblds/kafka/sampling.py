"""Samples the oldest and the newest records of a topic, without joining a consumer group."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaException, Message

from iblds.core.nested import flatten
from iblds.errors import ClusterError, InvalidInputError, NothingToLearnError
from iblds.job.inference.proposal import MAX_SAMPLE_RECORDS, Sample
from iblds.kafka.cluster import Cluster
from iblds.kafka.reading import offset_ranges, read_offsets
from iblds.wire.codecs import codec_of, framed, msgpack
from iblds.wire.envelopes import unwrap
from iblds.wire.keys import KEY, KeyReader
from iblds.wire.records import MessageLimits, RecordReader, Registry

_MAX_BYTES = 30_000_000
_SAMPLE_KEYS = 1_000


def topic_reader(
    cluster: Cluster, limits: MessageLimits, registry: Registry | None
) -> RecordReader:
    """Returns a reader for the user's topics, which can look at their keys."""
    return RecordReader(limits, registry, partial(_newest_keys, cluster))


def _newest_keys(cluster: Cluster, topic: str) -> Iterator[bytes]:
    """Yields a sample of a topic's newest keys, or nothing during a broker fault.

    A relay must go on through such a fault. It then judges by the keys that it reads itself.
    """
    with suppress(KafkaException, TimeoutError, ClusterError):
        bounds = offset_ranges(cluster, topic)
        count = max(_SAMPLE_KEYS // len(bounds), 1)
        newest = {partition: offsets[-count:] for partition, offsets in bounds.items()}
        yield from filter(None, (message.key() for message in read_offsets(cluster, topic, newest)))


def sample_of(cluster: Cluster, topic: str, reader: RecordReader) -> Sample:
    """Samples both ends of a topic.

    The oldest labels match the oldest events, and the newest records show the current fields.
    """
    bounds = offset_ranges(cluster, topic)
    sample, refusal = Sample(topic, sum(map(len, bounds.values()))), None
    keys = KeyReader(reader, topic)
    per_end = max(MAX_SAMPLE_RECORDS // len(bounds) // 2, 1)
    oldest = {partition: offsets_held[:per_end] for partition, offsets_held in bounds.items()}
    newest = {
        partition: offsets_held[per_end:][-per_end:] for partition, offsets_held in bounds.items()
    }
    for offsets in (oldest, newest):
        size = 0
        for message in read_offsets(cluster, topic, offsets):
            try:
                _add(sample, message, reader, keys)
            except NothingToLearnError:
                pass
            except InvalidInputError as error:
                refusal = refusal or f"{topic}, offset {message.offset()}: {error}"
            if (size := size + len(message.value() or b"")) > _MAX_BYTES / 2:
                break
    if refusal and not sample.records:
        raise InvalidInputError(refusal)
    return sample


def _add(sample: Sample, message: Message, reader: RecordReader, keys: KeyReader) -> None:
    value, topic = message.value(), message.topic() or ""
    record = reader.read(value, topic)
    content, change = unwrap(record)
    flat = dict(flatten(content))
    with suppress(InvalidInputError):
        flat[KEY] = keys.id_in(message.key())
    (sample.updates if change == "update" else sample.records).append(flat)
    codec = codec_of(value)
    name = "msgpack" if codec is msgpack.CODEC else "JSON"
    if codec is framed.CODEC and reader.registry and value:
        name = reader.registry.format_of(value, f"{topic}-value")
    envelope = " from Debezium" if change else " from Connect" * (content is not record)
    sample.formats.add(name + envelope)
