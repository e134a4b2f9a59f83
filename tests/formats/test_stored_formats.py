"""What a release has stored must open in every later one. The files here are never rewritten."""

from pathlib import Path

import pytest

from iblds import load_learner
from iblds_consumers.metrics.stream import Measuring
from iblds_consumers.runtime.layout import Manifest, StoredPartition
from tests.consumers.test_tasks import feed, new_task
from tests.support import FakeRecord

V1 = Path(__file__).parent / "v1"


def restored(file, application=None):
    stored, task = StoredPartition(), new_task(application)
    stored.apply(b"chunk/0/s", (V1 / file).read_bytes())
    task.restore("s", stored.snapshot("s"))
    return task


@pytest.mark.parametrize("name", ["iblds", "blend", "window", "lwf", "twf", "knn", "selftrain"])
def test_a_model_of_version_1(name):
    learner = load_learner((V1 / f"{name}.model").read_bytes())
    assert (learner.name, learner.examples, learner.classes) == (name, 60, ["small", "big"])
    assert learner.explain_one({"size": 9, "colour": "teal"})[0].id == 59
    xs = [{"size": 0, "colour": "red"}, {"size": 9, "colour": "teal"}]
    assert learner.test_then_train(xs, ["small", "big"]) == ["small", "big"]


def test_a_learner_checkpoint_of_version_1():
    task = restored("learner.snapshot")
    replayed, late_label = b'{"x": {}, "y": "big"}', b'{"id": "w", "y": "big"}'
    feed(task, [FakeRecord(replayed, 60), FakeRecord(late_label, 61)])
    assert task.streams["s"].learner.examples == 61


def test_a_metrics_checkpoint_and_scores_of_version_1():
    old, new = restored("metrics.snapshot", Measuring()), new_task(Measuring())
    for task in (old, new):
        assert feed(task, [FakeRecord((V1 / "scores.message").read_bytes(), 1)]) == []
        assert task.streams["s"].readings["iblds"][0] == ("examples_total", 60, None)


def test_a_manifest_of_version_1():
    stored = StoredPartition()
    stored.apply(b"manifest", (V1 / "partition.manifest").read_bytes())
    assert stored.manifest() == Manifest(61, "topic", partitions=6, is_keyed=True)
