"""Today's code gives the answers that release 0.1 gave, and goes on from what that stored."""

import pickle
import zlib

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from iblds import create_learner, load_learner
from iblds.learners.saved import MODEL_FORMAT
from iblds_cli.demo.scrape import fetch
from iblds_consumers.runtime.layout import MANIFEST_FORMAT
from tests.formats.recorded import CHECKPOINT, LEARNERS, STREAM, TOPICS

EACH_LEARNER = pytest.mark.parametrize("spec", LEARNERS)


def close_to(expected):
    """Other machines may round `exp` and `log` differently."""
    return pytest.approx(expected, abs=1e-9)


def check_answers(learner, spec):
    recorded = LEARNERS[spec]
    for step in range(learner.examples, len(STREAM)):
        x, y = STREAM[step]
        if step == recorded["saved_after"]:
            assert msgspec.to_builtins(learner.explain_one(x)) == [
                neighbor | {"distance": close_to(neighbor["distance"])}
                for neighbor in recorded["neighbors"]
            ]
        assert repr(learner.predict_one(x)) == repr(recorded["predicted"][step]), step
        proba = list(learner.predict_proba_one(x).values())
        assert proba == close_to(recorded["proba"][step]), step
        learner.learn_one(x, y, id=step)


@EACH_LEARNER
def test_a_new_learner_answers_as_released(spec):
    check_answers(create_learner(spec), spec)


@EACH_LEARNER
def test_a_saved_or_pickled_model_goes_on_as_released(spec):
    recorded = LEARNERS[spec]
    for learner in (load_learner(recorded["model"]), pickle.loads(recorded["pickle"])):
        assert learner.examples == recorded["saved_after"]
        check_answers(learner, spec)


@pytest.mark.parametrize(
    "array", ["learned_trust", "features", "current_slopes", "lagging_effects"]
)
def test_a_blend_that_lost_its_weights_is_noticed(array):
    spec = "blend:size=180,lag=7"
    saved = MODEL_FORMAT.open(LEARNERS[spec]["model"])
    saved.arrays[array].fill(0)
    learner = load_learner(MODEL_FORMAT.seal(saved))
    with pytest.raises(AssertionError):
        check_answers(learner, spec)


def for_topic(manifest, topic_id):
    """The same bytes under the id of a new topic, which Kafka chooses."""
    body = manifest[15:].replace(
        MANIFEST_FORMAT.open(manifest).topic_id.encode(), topic_id.encode()
    )
    return manifest[:11] + zlib.crc32(body).to_bytes(4) + body


def samples(page):
    families = text_string_to_metric_families(page)
    return {(s.name, *sorted(s.labels.items())): s.value for f in families for s in f.samples}


def test_workers_go_on_from_a_released_checkpoint(pipeline):
    names = pipeline.names
    inputs = {"state.learner": names.examples, "state.metrics": names.scores}
    for topic, records in TOPICS.items():
        for partition, key, value in records:
            if key == b"manifest":
                value = for_topic(value, pipeline.cluster.require(inputs[topic]).id)
            pipeline.outbox.send(f"{names.prefix}.{topic}", key, value, partition)
    assert pipeline.outbox.flush(60)

    worker = pipeline.start("learn", "--learner", "blend", "--max-wait", "inf")
    metrics, streams = pipeline.start("metrics"), dict(CHECKPOINT["answers"])
    with pipeline.client() as client:
        for stream in streams:
            for step in CHECKPOINT["labelled"]:
                client.send_label(step, STREAM[step][1], stream=stream)
            client.flush()
            metrics.reaches("examples_total", step + 1, stream)
        for stream, recorded in CHECKPOINT["answers"]:
            answer = client.ask(STREAM[recorded["id"]][0], stream=stream, id=recorded["id"])
            assert msgspec.to_builtins(answer) == recorded | {"proba": close_to(recorded["proba"])}

    expected = samples("".join(f"{key} {value}\n" for key, value in CHECKPOINT["series"].items()))
    found = samples(fetch(metrics.port, "/metrics"))
    assert {key: found.get(key) for key in expected} == close_to(expected)
    labels = len(streams) * len(CHECKPOINT["labelled"])
    assert worker.reaches("worker_records_total", labels)["worker_records_total"] == labels
