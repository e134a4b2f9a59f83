"""A restore that meets a leader which is behind: a new one, or one that has been replaced."""

from concurrent.futures import ThreadPoolExecutor, wait

from iblds_consumers.runtime import store as store_module
from iblds_consumers.runtime.settings import Role
from iblds_consumers.runtime.store import StateStore


def store_of(pipeline):
    return StateStore(pipeline.cluster, Role("learner", pipeline.names.examples))


def test_an_end_that_is_told_too_low_hides_no_checkpoint(pipeline, monkeypatch):
    store = store_of(pipeline)
    store.writer.write([(0, (b"manifest", b"old"))])
    stale = store_module.bounds_of(pipeline.cluster, store.topic)
    store.writer.write([(0, (b"manifest", b"new"))])
    monkeypatch.setattr(store_module, "bounds_of", lambda *_: stale)
    assert store.read_settled(0).manifest_bytes == b"new"


def test_settled_records_that_do_not_show_yet_are_waited_for(pipeline):
    store = store_of(pipeline)
    pipeline.send(store.topic, "key", [b"shown"], 0)
    with ThreadPoolExecutor() as thread:
        reading = thread.submit(list, store.records_at(0, range(2), lambda: False))
        assert wait([reading], 1).not_done
        pipeline.send(store.topic, "key", [b"shown later"], 0)
        assert [value for _, value in reading.result()] == [b"shown", b"shown later"]
