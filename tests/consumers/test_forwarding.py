"""A record on another partition reaches its stream's one model exactly once."""

from types import SimpleNamespace

from iblds_consumers.contract import PartitionId, Rejection
from iblds_consumers.forwarding import KEY_PREFIX, ForwardingState
from iblds_consumers.runtime.tasks.routing import KeyRouter
from iblds_consumers.runtime.tasks.task import Task
from tests.consumers.test_tasks import feed, log_of, new_task, save


def on_partition(partition, stored=()):
    streams = new_task(stored=stored, place=PartitionId("topic", partition)).streams
    return Task(streams, KeyRouter(8, "learner"), home_of=lambda stream: 0)


def record(offset, key, value, headers):
    return SimpleNamespace(
        offset=lambda: offset,
        key=lambda: key,
        value=lambda: value,
        headers=lambda: headers,
        timestamp=lambda: (1, 0),
    )


def test_repeated_copies_and_those_of_other_learners_are_skipped_through_a_restart():
    stray = on_partition(1)
    forwards = [output for _, output in feed(stray, log_of(*[{"x": {"a": 1}, "y": 1}] * 6))]
    assert not stray.streams.names
    sent = [("learner", forward) for forward in forwards[:4] + forwards[1:]]
    sent.insert(1, ("other", forwards[-1]))
    copies = [
        record(offset, forward.key(name, "s"), forward.record.value(), forward.headers())
        for offset, (name, forward) in enumerate(sent)
    ]
    home, stored = on_partition(0), []
    for part in (copies[:3], copies[3:5]):
        feed(home, part)
        stored += save(home)
    successor = on_partition(0, stored)
    feed(successor, copies[5:])
    assert successor.streams.get("s").learner.examples == 6


def test_a_record_that_only_resembles_a_copy_is_a_dead_letter():
    ((_, output),) = feed(on_partition(0), [record(0, KEY_PREFIX + b"a\0b\0s", b"{}", None)])
    assert isinstance(output, Rejection)


def test_a_later_learner_takes_earlier_copies_wherever_they_begin_and_each_original_once():
    log = log_of(*({"x": {"a": a}, "y": 1} for a in range(8)))
    forwards = [output for _, output in feed(on_partition(1), log)]
    sent = [("other", f) for f in forwards[3:6]] + [("learner", f) for f in forwards]
    home = on_partition(0)
    home.resume(0, 3, None, ForwardingState(shared_before=3))
    feed(
        home,
        [
            record(offset, forward.key(name, "s"), forward.record.value(), forward.headers())
            for offset, (name, forward) in enumerate(sent)
        ],
    )
    assert home.streams.get("s").learner.examples == 8
