"""What a worker holds stays bounded, whatever it is sent."""

from harness.processes import eventually
from iblds.kafka.outbox import Outbox
from iblds_consumers.runtime.inputs import InputReader
from tests.consumers.test_tasks import new_task
from tests.kafka.test_recovery import EXAMPLES


def test_a_compressed_backlog_is_read_a_bounded_part_at_a_time(pipeline):
    outbox = Outbox(pipeline.cluster.producer(compression_type="gzip"))
    for _ in range(600):
        outbox.send(pipeline.names.examples, b"s", b"z" * 250_000, 0)
    assert outbox.flush(60)
    reader, sizes = InputReader(pipeline.cluster, pipeline.names.examples, 1_000_000, print), []
    reader.start(new_task())

    def read():
        sizes.append(len(reader.read(streams=100, seconds_per_record=0).get(0, [])))
        return sum(sizes) == 600

    eventually(read)
    reader.close()
    assert max(sizes) * 250_000 < 30_000_000


def test_a_stream_that_is_past_a_checkpoint_by_itself_is_named(pipeline):
    pipeline.send(pipeline.names.examples, "large", EXAMPLES[:500])
    worker = pipeline.start("learn", "--checkpoint-bytes", 1_000)
    (warning,) = eventually(lambda: worker.events("check the options"))
    assert (warning["stream"], "--checkpoint-bytes" in warning["advice"]) == ("large", True)
