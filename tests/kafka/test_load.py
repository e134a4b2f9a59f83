"""Tests that a worker's memory stays bounded under any input."""

import time
from itertools import pairwise
from random import Random

import pytest

from harness.processes import eventually
from iblds.core.events import Query
from iblds.kafka.outbox import Outbox
from iblds.wire.messages import Answer, decode, encode
from iblds_consumers.runtime.group.reader import PartitionReader, SourcePartition
from iblds_consumers.runtime.tasks.batching import read_size
from tests.kafka.test_recovery import EXAMPLES
from tests.support import trained


def test_a_compressed_backlog_is_read_a_bounded_part_at_a_time(pipeline):
    outbox = Outbox(pipeline.cluster.producer(compression_type="gzip"))
    for _ in range(600):
        outbox.send(pipeline.names.examples, b"s", b"z" * 250_000, 0)
    assert outbox.flush(60)
    reader, sizes = PartitionReader.bounded(pipeline.cluster, 1_000_000, print, print), []
    reader.start(SourcePartition(pipeline.names.examples, 0), 0)

    def read():
        batches = reader.read(read_size(streams=100, seconds_per_record=0))
        sizes.append(sum(len(records) for _, records, _ in batches))
        return sum(sizes) == 600

    eventually(read)
    reader.close()
    assert max(sizes) * 250_000 < 30_000_000


@pytest.mark.long
def test_a_backlog_does_not_hold_up_another_partition(pipeline):
    topic, random = pipeline.names.examples, Random(0)
    outbox = Outbox(pipeline.cluster.producer(batch_size=4_000))
    for _ in range(1_000):
        outbox.send(topic, b"s", random.randbytes(2_000), 0)
    assert outbox.flush(60)
    reader, counts = PartitionReader.bounded(pipeline.cluster, 1_000_000, print, print), [0, 0]
    for partition in (0, 1):
        reader.start(SourcePartition(topic, partition), 0)

    def read_slowly_until(condition):
        while not condition() and counts[0] < 1_000:
            time.sleep(0.1)
            for source, records, _ in reader.read(4, timeout=1):
                counts[source.partition] += len(records)

    read_slowly_until(lambda: counts[0] > 20)
    outbox.send(topic, b"t", random.randbytes(300), 1)
    assert outbox.flush(60)
    read_slowly_until(lambda: counts[1])
    reader.close()
    assert counts[0] < 700  # the buffer holds 500 records


def test_a_stream_larger_than_the_checkpoint_limit_is_named(pipeline):
    pipeline.send(pipeline.names.examples, "large", EXAMPLES[:500])
    worker = pipeline.start("learn", "--checkpoint-bytes", 1_000)
    (warning,) = eventually(lambda: worker.events("check the options"))
    assert (warning["stream"], "--checkpoint-bytes" in warning["advice"]) == ("large", True)


def test_evicted_streams_keep_learning_and_answer_after_a_restart(pipeline):
    streams, little_memory = [f"s{number}" for number in range(40)], ("--memory-bytes", 50_000)
    worker = pipeline.start("learn", *little_memory, "--checkpoint-interval", 0.2)
    for start, end in pairwise((0, 50, 55, 60)):
        for stream in streams:
            pipeline.send(pipeline.names.examples, stream, EXAMPLES[start:end])
        worker.reaches("worker_records_total", end * len(streams))
    assert worker.stop() == 0
    model = trained(EXAMPLES[:60])[0]
    assert pipeline.models() == dict.fromkeys(streams, model.to_bytes())

    for stream in streams:  # so they are read while the restore still runs
        pipeline.send(pipeline.names.queries, stream, [encode(Query(stream, EXAMPLES[0].x))])
    pipeline.start("learn", *little_memory).reaches("query_latency_seconds_count", len(streams))
    eventually(lambda: len(pipeline.read(pipeline.names.answers)) == len(streams))
    answers = [decode(record.value(), Answer) for record in pipeline.read(pipeline.names.answers)]
    assert {(answer.id, answer.examples, answer.y) for answer in answers} == {
        (stream, 60, model.predict_one(EXAMPLES[0].x)) for stream in streams
    }
