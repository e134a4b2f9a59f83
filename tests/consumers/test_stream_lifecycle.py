"""A stream starts from a template, and expires when it is idle."""

from dataclasses import replace

from iblds.core.events import Example
from iblds.wire.messages import Answer, decode
from iblds_consumers.contract import QueryContext, Rejection
from iblds_consumers.learner.answers import QueryResponder
from iblds_consumers.metrics.processor import MetricsSupplier
from iblds_consumers.runtime.state.upgrade import Upgrade
from iblds_consumers.runtime.tasks.expiry import IdleStreamExpiry
from tests.consumers.partitions import APPLICATION, EXAMPLES, ZELDAS_ORDER, Partition, model_of
from tests.consumers.simulation import scores_among
from tests.consumers.test_tasks import feed, log_of, new_task, save


def test_a_new_stream_answers_from_the_template_and_learns_on():
    application = replace(APPLICATION, template=model_of(EXAMPLES[:150]))
    (reply,) = QueryResponder(application).respond(
        None, log_of({"x": EXAMPLES[0].x}), QueryContext()
    )
    assert (decode(reply.answer, Answer).examples, reply.warning) == (150, None)
    partition = Partition(
        *EXAMPLES[150:], (b"bad", Example({"x1": "text"}, 1)), application=application
    )
    assert partition.work().saved().model == model_of(EXAMPLES)
    assert partition.saved("bad") is None
    assert sum(isinstance(output, Rejection) for _, output in partition.outputs) == 1


def test_a_stream_expires_unless_it_is_asked_even_across_restarts():
    task, expiry = new_task(), IdleStreamExpiry(idle_ms=80)
    outputs = feed(task, Partition((b"idle", ZELDAS_ORDER), (b"asked", ZELDAS_ORDER)).log)
    stored = save(task, now_ms=1)
    for now_ms, expected in ((50, {"idle", "asked"}), (100, {"asked"}), (200, set())):
        task = new_task(stored=stored, offset=2)
        save(task, now_ms=now_ms)
        task.streams.queried |= {"asked"} if now_ms == 50 else set()
        outputs += [
            (stream, output) for stream, last in expiry.sweep(task, now_ms) for output in last
        ]
        stored += save(task, now_ms=now_ms)
        metrics = new_task(MetricsSupplier())
        feed(metrics, scores_among(outputs), batch=1)
        assert set(new_task(stored=stored).streams.names) == set(metrics.streams.names) == expected


def test_a_stream_of_release_0_1_is_idle_only_from_the_upgrade_on():
    task, expiry = new_task(), IdleStreamExpiry(idle_ms=80)
    feed(task, Partition((b"old", ZELDAS_ORDER)).log)
    save(task, now_ms=0)  # a snapshot of release 0.1 has no time
    Upgrade(None, None, None, None, has_idle_expiry=True).fill_in_times(task.streams)
    for now_ms, expected in ((1_000, {"old"}), (1_050, {"old"}), (1_100, set())):
        list(expiry.sweep(task, now_ms))
        save(task, now_ms=now_ms)
        assert set(task.streams.names) == expected
