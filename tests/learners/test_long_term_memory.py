"""Hybrid's long-term memory: rare classes, early labels, calibration, erasure and saving."""

import heapq
from itertools import count
from random import Random

import numpy as np
import pytest

from iblds import Hybrid, SnapshotError, load_learner
from iblds.core.erasure import Erasure
from iblds.core.events import Example, ProvisionalExample
from iblds.learners.hybrid.mapping import grown_lazily
from iblds.learners.saved import MODEL_FORMAT

WAIT = 6_000
SMALL = {"size": 200, "window": 1_000}


def payment(random):
    return {"amount": random.random(), "shop": f"s{random.randrange(10)}", "age": random.random()}


def job_log(events, risk, *, seed=0, outage=range(0)):
    """Yields what a job sends its learner. An event's time is its number, and so is its id."""
    random, due, order = Random(seed), [], count()
    for time in range(events):
        while due and due[0][0] < time:
            yield heapq.heappop(due)[-1]
        x = payment(random)
        yield ProvisionalExample(x, False, time, time)
        if is_fraud := random.random() < risk(time, x):
            reported = time + int(min(random.lognormvariate(6.5, 0.7), WAIT))
            until = outage.stop if outage and reported >= outage.stop else None
            if reported not in outage:
                report = ProvisionalExample(x, True, time, time, reported, until)
                heapq.heappush(due, (reported, next(order), report))
        if not (outage and outage.start - WAIT <= time < outage.stop):
            example = Example(x, is_fraud, time, time_ms=time, labelled_ms=time + WAIT)
            heapq.heappush(due, (time + WAIT, next(order), example))


def feed(learner, log):
    """Returns the answers to the provisional examples that have no label yet, by their time."""
    batch, rows = learner.new_batch(tests=False), {}
    for item in log:
        if isinstance(item, Example):
            batch.add_example(item, min(WAIT, (item.labelled_ms or 0) - (item.time_ms or 0)))
            continue
        if item.labelled_ms is None:
            rows[item.time_ms] = len(batch)
        batch.add_provisional(item)
    predictions = batch.run()
    return {
        time: predictions.proba[row, 1]
        for time, row in rows.items()
        if predictions.y[row] is not None
    }


def models_by_batching(log, task="classification"):
    """Returns the model's bytes after one batch, batches with restarts, and tiny batches."""
    results = []
    for size in (len(log), 701, 13):
        learner = Hybrid(size=100, window=200, task=task)
        for start in range(0, len(log), size):
            batch = learner.new_batch(tests=size == 13)
            for item in log[start : start + size]:
                if isinstance(item, Example):
                    batch.add_example(item, WAIT)
                else:
                    batch.add_provisional(item)
            batch.run()
            learner = load_learner(learner.to_bytes()) if size == 701 else learner
        results.append(learner.to_bytes())
    return results


def chance(learner, **x):
    """Returns the mean probability of True for payments with these values."""
    random = Random(9)
    return np.mean([learner.predict_proba_one(payment(random) | x)[True] for _ in range(200)])


def test_a_rare_class_is_remembered_long_after_the_window_has_lost_it():
    random, learner = Random(1), Hybrid(size=500, window=2_000)
    xs = [payment(random) for _ in range(60_000)]
    # The risky shop is open only during the first fifth.
    for x in xs[:12_000:40]:
        x["shop"] = "risky"
    ys = [random.random() < (0.6 if x["shop"] == "risky" else 0.03 * (x["age"] < 0.1)) for x in xs]
    learner.test_then_train(xs, ys)
    assert chance(learner, shop="risky") > 20 * chance(learner, age=0.5)
    assert chance(learner, shop="risky") > 0.1


def test_a_new_kind_of_fraud_is_learned_before_any_of_its_waits_has_ended():
    def risk(time, x):
        return 0.3 if x["shop"] == ("s1" if time < 20_000 else "s2") else 0.002

    learner = Hybrid(**SMALL)
    feed(learner, job_log(20_000 + WAIT // 2, risk))
    assert 0.15 < chance(learner, shop="s2") < 0.5
    assert chance(learner, shop="s1") < 0.1
    assert chance(learner, shop="s0") < 0.02


@pytest.mark.parametrize("rate", [0.01, 0.3])
def test_early_labels_add_no_bias(rate):
    answers = feed(Hybrid(**SMALL), job_log(40_000, lambda _, x: 2 * rate * x["amount"]))
    assert min(answers) > WAIT, "there is no answer before the first wait has ended"
    for start in range(10_000, 40_000, 10_000):
        mean = np.mean([answers[time] for time in range(start, start + 10_000)])
        assert 0.8 < mean / rate < 1.25


def test_an_outage_of_the_labels_does_not_teach_that_fraud_has_ceased():
    outage, learner = range(20_000, 28_000), Hybrid(**SMALL)
    answers = feed(learner, job_log(40_000, lambda _, x: 0.1 * x["amount"], outage=outage))
    for start in range(20_000, 40_000, 2_000):
        assert 0.7 < np.mean([answers[time] for time in range(start, start + 2_000)]) / 0.05 < 1.4


def test_the_rate_is_right_where_one_class_is_known_much_sooner():
    """Customers who come back are known at once, and those who stay away after a long wait."""
    random, examples = Random(2), []
    for time in range(30_000):
        is_back = random.random() < 0.6 * (x := payment(random))["amount"] + 0.1
        delay = random.randrange(500) if is_back else WAIT
        examples.append(Example(x, is_back, time, time_ms=time, labelled_ms=time + delay))
    examples.sort(key=lambda example: example.labelled_ms)
    learner, start = Hybrid(), 0
    for now in (12_000, 20_000, 30_000):
        end = sum(example.labelled_ms < now for example in examples)
        feed(learner, examples[start:end])
        start = end
        assert 0.9 < chance(learner) / 0.4 < 1.1


@pytest.mark.parametrize("kind", ["early", "classes", "numbers"])
def test_batching_and_saving_change_nothing_while_the_sample_thins(kind):
    log = list(job_log(11_000, lambda _, x: 0.1 * x["amount"]))
    if kind != "early":
        log = [item for item in log if isinstance(item, Example)]
    for item in log[3_000:]:
        item.x["late"] = item.x["age"]
        if kind == "classes" and item.x["age"] > 0.9:
            item.y = "third" if item.time_ms < 4_000 else "fourth"
    for item in log if kind == "numbers" else ():
        item.y = 10 * item.x["amount"] + item.y
    results = models_by_batching(log, "regression" if kind == "numbers" else "classification")
    arrays = MODEL_FORMAT.deserialize(results[0]).arrays
    assert arrays["memory.tally"]["threshold"] > 0
    assert arrays["memory.long_term.grown"] > 10
    assert kind != "early" or arrays["undersampling.tally"]["skipped"] > 100
    assert results[0] == results[1] == results[2]


def test_a_large_sample_is_restored_widened_and_thinned_as_if_never_saved():
    rows = np.random.default_rng(6).random((14_000, 100)).round(3).tolist()
    xs = [
        dict(zip(map(str, range(99 + (n > 9_000))), row, strict=False))
        for n, row in enumerate(rows)
    ]
    ys = [row[0] > row[1] for row in rows]
    whole, parts = Hybrid(size=10, window=2_000), Hybrid(size=10, window=2_000)
    whole.test_then_train(xs, ys)
    for start in range(0, len(xs), 3_300):
        parts.test_then_train(xs[start : start + 3_300], ys[start : start + 3_300])
        parts = load_learner(parts.to_bytes())
    assert MODEL_FORMAT.deserialize(parts.to_bytes()).arrays["memory.tally"]["threshold"] > 0
    assert parts.to_bytes() == whole.to_bytes()


@pytest.mark.parametrize(
    "erasure",
    [
        Erasure.of(["secret"]),
        Erasure.of(values=[("shop", "ann")]),
        Erasure.of(values=[("amount", "0.123456789")]),
        Erasure.of(values=[("note", "call ann")]),
    ],
    ids=["id", "category", "number", "text"],
)
@pytest.mark.parametrize("is_waiting", [False, True])
def test_an_erasure_reaches_a_row_that_only_the_sample_holds(erasure, is_waiting):
    random, learner = Random(3), Hybrid(size=50, window=500)
    log = [Example(payment(random) | {"note:words": "hi"}, n % 2 == 0, n) for n in range(1_500)]
    x = {"amount": 0.123456789, "shop": "ann", "age": 0.987654321, "note:words": "call ann"}
    log[400] = (
        ProvisionalExample(x, True, "secret", 5) if is_waiting else Example(x, True, "secret")
    )
    feed(learner, log)
    age = np.float32(x["age"]).tobytes()
    assert age in learner.to_bytes()
    assert learner.forget(erasure)
    assert age not in learner.to_bytes()
    assert not load_learner(learner.to_bytes()).forget(erasure)


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("tally", "count", 10**6),
        ("tally", "width", 9),
        ("tally", "classes", 3),
        ("sample.rows", "target", 7),
        ("sample.rows", "priority", 0),
        ("long_term.columns", None, 3),
        ("long_term.grown", None, -1),
        ("long_term.leaves", None, np.nan),
    ],
)
def test_a_damaged_memory_is_refused(name, field, value):
    random, learner = Random(4), Hybrid(size=10, window=100)
    learner.test_then_train([payment(random) for _ in range(2_100)], [0, 1] * 1_050)
    saved = MODEL_FORMAT.deserialize(learner.to_bytes())
    array = saved.arrays[f"memory.{name}"]
    (array[field] if field else array)[...] = value
    with pytest.raises(SnapshotError, match="corrupt"):
        load_learner(MODEL_FORMAT.serialize(saved))


def test_skipped_defaults_leave_the_ids_of_the_cases_and_the_count_of_examples_right():
    log, learner = list(job_log(30_000, lambda _, x: 0.01 * x["amount"])), Hybrid(**SMALL)
    feed(learner, log)
    examples = {item.id: item for item in log if isinstance(item, Example)}
    assert learner.examples == len(examples)
    neighbours = load_learner(learner.to_bytes()).explain_one(payment(Random(5)))
    assert max(neighbour.age for neighbour in neighbours) > 2 * SMALL["size"]
    for neighbour in neighbours:
        assert (neighbour.x, neighbour.age) == (
            examples[neighbour.id].x,
            max(examples) - neighbour.id,
        )
    assert learner.forget(Erasure.of([neighbours[0].id]))
    assert np.float64(neighbours[0].x["age"]).tobytes() not in learner.to_bytes()


def test_an_erasure_by_id_removes_the_categories_of_a_waiting_event_that_was_not_sampled():
    learner, log = Hybrid(size=10, window=10), list(job_log(3_000, lambda *_: 0.01))
    log[2_000].x["shop"] = "ann@example.org"
    feed(learner, log)
    learner = load_learner(saved := learner.to_bytes())
    assert b"ann@example.org" in saved
    assert np.float32(log[2_000].x["age"]).tobytes() not in saved
    assert learner.forget(Erasure.of([log[2_000].id]))
    assert b"ann@example.org" not in learner.to_bytes()
    assert not learner.forget(Erasure.of([log[2_000].id]))


def test_no_tree_grows_while_there_is_no_feature():
    learner = Hybrid(**SMALL)
    learner.test_then_train([{}] * 2_100, [False, False, True] * 700)
    assert MODEL_FORMAT.deserialize(learner.to_bytes()).arrays["memory.long_term.grown"] == 0
    learner.test_then_train([{"amount": 1.0}] * 3, [False, False, True])
    assert MODEL_FORMAT.deserialize(learner.to_bytes()).arrays["memory.long_term.grown"] == 1


def test_a_large_array_takes_a_further_feature_without_a_copy():
    (array := grown_lazily(np.ones((2, 3), np.float32), 10, 20_000))[9, -1] = 7
    wider, longer = grown_lazily(array, 11, 20_000), grown_lazily(array, 10, 30_000)
    assert np.shares_memory(array, wider)
    assert (wider.sum(), wider[9, -1], longer.sum(), longer[9, 19_999]) == (13, 7, 13, 7)
