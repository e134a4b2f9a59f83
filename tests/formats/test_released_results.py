"""Today's code gives the answers that each release gave, and goes on from what that stored."""

import pickle

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from iblds import create_learner, load_learner
from iblds.learners.saved import MODEL_FORMAT
from iblds_cli.demo.scrape import fetch
from iblds_consumers.runtime.state.layout import MANIFEST_FORMAT
from tests.formats.recorded import BACKTESTS, CHECKPOINTS, HYBRIDS, LEARNERS, close_to
from tests.formats.restoring import renamed

EACH_LEARNER = pytest.mark.parametrize("recorded", LEARNERS.values(), ids=LEARNERS)


def check_neighbors(learner, x, recorded):
    assert msgspec.to_builtins(learner.explain_one(x)) == [
        neighbor | {"distance": close_to(neighbor["distance"])}
        for neighbor in recorded["neighbors"]
    ]


def check_answer(learner, x, recorded, step):
    answer, expected = learner.predict_one(x), recorded["predicted"][step]
    assert (type(answer), answer) == (type(expected), close_to(expected)), step
    proba = list(learner.predict_proba_one(x).values())
    assert proba == close_to(recorded["proba"][step]), step


def check_answers(learner, recorded):
    for step, (x, y) in enumerate(recorded["stream"][learner.examples :], learner.examples):
        if step == recorded["saved_after"]:
            check_neighbors(learner, x, recorded)
        check_answer(learner, x, recorded, step)
        learner.learn_one(x, y, id=step)


@EACH_LEARNER
def test_a_new_learner_answers_as_released(recorded):
    check_answers(create_learner(recorded["spec"], task=recorded["task"]), recorded)


@EACH_LEARNER
def test_a_saved_or_pickled_model_goes_on_as_released(recorded):
    for learner in (load_learner(recorded["model"]), pickle.loads(recorded["pickle"])):
        assert learner.examples == recorded["saved_after"]
        check_answers(learner, recorded)


@pytest.mark.parametrize("recorded", HYBRIDS.values(), ids=HYBRIDS)
def test_a_saved_or_pickled_hybrid_answers_as_released_and_still_learns(recorded):
    """What hybrid learns is not pinned, so that its algorithm is free to improve."""
    queries, labels = zip(*recorded["unlearned"], strict=True)
    for learner in (load_learner(recorded["model"]), pickle.loads(recorded["pickle"])):
        assert learner.examples == recorded["examples"]
        check_neighbors(learner, queries[0], recorded)
        for step in range(len(recorded["predicted"])):
            check_answer(learner, queries[step], recorded, step)
        # Two passes replace the whole window of the recorded settings.
        assert None not in learner.test_then_train(queries * 2, labels * 2)
        assert load_learner(learner.to_bytes()).examples == recorded["examples"] + 2 * len(queries)


@pytest.mark.parametrize("recorded", BACKTESTS.values(), ids=BACKTESTS)
def test_a_backtests_model_answers_raw_events_as_released(recorded):
    learner = load_learner(recorded["model"])
    assert learner.examples == recorded["examples"]
    answer = learner.predict_proba_one if learner.classes else learner.predict_quantiles_one
    for x, expected in zip(recorded["queries"], recorded["answers"], strict=True):
        assert list(answer(x).values()) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "array", ["learned_trust", "features", "current_slopes", "lagging_effects"]
)
def test_a_blend_that_lost_its_weights_is_noticed(array):
    recorded = LEARNERS["v1/learners/blend:size=180,lag=7"]
    saved = MODEL_FORMAT.deserialize(recorded["model"])
    saved.arrays[array].fill(0)
    learner = load_learner(MODEL_FORMAT.serialize(saved))
    with pytest.raises(AssertionError):
        check_answers(learner, recorded)


def samples(page):
    families = text_string_to_metric_families(page)
    return {(s.name, *sorted(s.labels.items())): s.value for f in families for s in f.samples}


@pytest.mark.parametrize("checkpoint", CHECKPOINTS.values(), ids=CHECKPOINTS)
def test_workers_go_on_from_a_released_checkpoint(pipeline, checkpoint):
    names, rows = pipeline.names, checkpoint["stream"]
    inputs = {"state.learner": names.examples, "state.metrics": names.scores}
    for topic, records in checkpoint["topics"].items():
        for partition, key, value in records:
            if key == b"manifest":
                old_id = MANIFEST_FORMAT.deserialize(value).topic_id
                value = renamed(value, {old_id: pipeline.cluster.require(inputs[topic]).id})
            pipeline.outbox.send(f"{names.prefix}.{topic}", key, value, partition)
    assert pipeline.outbox.flush(60)

    worker = pipeline.start("learn", "--learner", "blend", "--max-wait", "inf")
    metrics, streams = pipeline.start("metrics"), dict(checkpoint["answers"])
    with pipeline.client() as client:
        for stream in streams:
            for step in checkpoint["labelled"]:
                client.send_label(step, rows[step][1], stream=stream)
            client.flush()
            metrics.reaches("examples_total", step + 1, stream)
        for stream, recorded in checkpoint["answers"]:
            answer = client.ask(rows[recorded["id"]][0], stream=stream, id=recorded["id"])
            expected = {"proba": close_to(recorded["proba"]), "model_version": answer.model_version}
            assert msgspec.to_builtins(answer) == recorded | expected

    expected = samples("".join(f"{key} {value}\n" for key, value in checkpoint["series"].items()))
    found = samples(fetch(metrics.port, "/metrics"))
    assert {key: found.get(key) for key in expected} == close_to(expected)
    labels = len(streams) * len(checkpoint["labelled"])
    assert worker.reaches("worker_records_total", labels)["worker_records_total"] == labels
