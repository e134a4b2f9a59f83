"""Tests the hybrid's text layer, and what the other learners make of a text."""

import math
from random import Random

import numpy as np
import pytest

from iblds import Hybrid, SnapshotError, create_learner, load_learner
from iblds.core.erasure import Erasure
from iblds.core.events import Example
from iblds.evaluation.scorer import Scorer
from iblds.learners.contract import check_model
from iblds.learners.description import describe
from iblds.learners.hybrid.text.spelling import MAX_CHARACTERS
from iblds.learners.saved import MODEL_FORMAT
from tests.learners.kernel_checks import checked_kernels  # noqa: F401
from tests.texts import KEYWORDS, tickets

SUBJECT = "subject:words"
TARGETS = {
    "two classes": lambda queue: queue == "billing",
    "many classes": lambda queue: queue,
    "regression": lambda queue: 1_000.0 + 10 * len(queue),
}


def examples(count, language="english", target="many classes"):
    return [({SUBJECT: text}, TARGETS[target](queue)) for text, queue in tickets(count, language)]


def task_of(target):
    return "regression" if target == "regression" else "classification"


def scores_of(rows, delay=0, task="classification"):
    scorer = Scorer(Hybrid(task=task), delay=delay)
    for position, (x, y) in enumerate(rows):
        scorer.add(position, Example(x, y))
    return scorer.flush(0), scorer.learner


def log_loss(rows, start, delay=0):
    return -np.log(scores_of(rows, delay)[0].true_probabilities()[start:].clip(1e-6)).mean()


@pytest.mark.parametrize("language", KEYWORDS)
@pytest.mark.parametrize("target", TARGETS)
def test_words_are_learned_and_named(language, target):
    rows = examples(1_200, language, target)
    scores, learner = scores_of(rows, task=task_of(target))
    pairs = list(zip(scores.predicted, scores.y, strict=True))[900:]
    if target == "regression":
        assert np.mean([(answer - y) ** 2 for answer, y in pairs]) < 0.1 * np.var(scores.y)
    else:
        assert np.mean([answer == y for answer, y in pairs]) > 0.98
    keyword = KEYWORDS[language]["access" if target == "regression" else "billing"]
    x = next(x for x, _ in examples(1_300, language)[1_200:] if keyword in x[SUBJECT])
    strongest = learner.explain_features(x)[0]
    assert strongest.feature == "subject"
    assert len(strongest.value) > 1
    assert strongest.value in keyword or keyword in strongest.value
    assert (strongest.effect < 0) == (target == "regression")


def test_words_that_change_their_meaning_are_learned_anew():
    swapped = {"billing": "access", "access": "shipping", "shipping": "billing"}
    rows = examples(6_000)
    assert log_loss(rows[:5_000] + [(x, swapped[y]) for x, y in rows[5_000:]], 5_700) < 0.1


def test_text_that_tells_nothing_costs_little():
    random = Random(0)
    plain = [({"a": (a := random.random())}, random.random() < a) for _ in range(5_000)]
    with_text = [(x | text, y) for (x, y), (text, _) in zip(plain, examples(5_000), strict=True)]
    assert log_loss(with_text, 1_000) < 1.01 * log_loss(plain, 1_000)


def test_late_labels_do_not_make_the_model_trust_the_words_of_the_latest_labels():
    """Each run of 100 rows has its own word, and is over before its first label comes."""
    random = Random(0)
    runs = [(f"word{run} in a run", random.random() < 0.5) for run in range(60)]
    rows = [({SUBJECT: text}, y) for text, y in runs for _ in range(100)]
    scores, learner = scores_of(rows, delay=300)
    assert -np.log(scores.true_probabilities()[2_000:]).mean() < math.log(2) + 0.06
    assert learner.details()["trust"]["text"]["words"] < 0.3


@pytest.mark.parametrize("target", TARGETS)
def test_the_model_depends_on_neither_batching_nor_saving_nor_queries(target):
    """The text appears late, is sometimes absent or empty, and fills the smallest table."""
    random, rows = Random(1), []
    for i, (x, y) in enumerate(examples(500, target=target)):
        other = {"note:words": x[SUBJECT][:9], "a": i % 5}
        x = random.choice([x, x | other, other | x, {SUBJECT: ""}, {}]) if i > 20 else {"a": 1}
        rows.append((x, y, random.choice([0, 3, 40, 10**6]) * (i > 70)))
    results = []
    for size in (500, 7, 37):
        learner, answers = Hybrid(size=120, window=250, task=task_of(target)), []
        for start in range(0, len(rows), size):
            batch = learner.new_batch()
            for x, y, lag in rows[start : start + size]:
                batch.add_example(
                    Example(dict(reversed(x.items())) if size == 7 else x, y), lag=lag
                )
            answers += batch.run().y
            if size == 37:
                learner = load_learner(learner.to_bytes())
                learner.explain_features({SUBJECT: "an unseen invoice"})
        results.append((answers, learner.to_bytes()))
    assert results[0] == results[1] == results[2]


def test_the_contract_holds_one_example_at_a_time():
    check_model("hybrid", examples(150))


def test_memory_is_bounded_whatever_the_vocabulary_and_the_length():
    random, learner = Random(0), Hybrid(size=2_000, window=100)
    batch = learner.new_batch()
    for i in range(300):
        text = " ".join(f"{random.getrandbits(40):x}" for _ in range(2_000))
        batch.add_example(Example({SUBJECT: text}, i % 2), lag=2_000)
    batch.run()
    saved = learner.to_bytes()
    assert len(saved) < 20e6
    assert load_learner(saved).predict_proba_one({SUBJECT: text}) == learner.predict_proba_one(
        {SUBJECT: text[:MAX_CHARACTERS].ljust(len(text))}
    )


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_odd_texts_and_targets_leave_a_usable_model(task):
    odd = ["", " ", "\ud800 a", "\0", "😀" * 70_000, "\ufdfa" * 20_000, "字" * 30_000, "İß", "12.5"]
    odd.append("".join(map(chr, range(0x4E00, 0x9FFF))))
    learner = Hybrid(task=task)
    for i, text in enumerate(odd * 3):
        x = {SUBJECT: text, "b:words": text}
        learner.explain_features(x)
        learner.learn_one(x, [0, 1e100, -1e100, 1e-300][i % 4] if task == "regression" else i % 3)
    assert math.isfinite(load_learner(learner.to_bytes()).predict_one({SUBJECT: "a"}))


@pytest.mark.parametrize(
    "erasure",
    [Erasure.of(["secret"]), Erasure.of(values=[("Subject", "Ann Lee is ill")], secret=b"k")],
)
def test_an_erasure_leaves_no_trace_of_a_text_but_the_weights(erasure):
    learner = Hybrid()
    batch = learner.new_batch()
    for i, (x, y) in enumerate([*examples(50), ({SUBJECT: "Ann Lee is ill"}, "access")]):
        batch.add_example(Example(x, y, "secret" if i == 50 else i), lag=10)
    batch.run()
    before = MODEL_FORMAT.deserialize(saved := learner.to_bytes())
    assert b"ann lee" not in saved.lower()
    assert len(before.arrays["text.pending"])
    assert erasure.matches("secret", {SUBJECT: "Ann Lee is ill"})

    learner = load_learner(saved)
    assert learner.forget(erasure)
    after = MODEL_FORMAT.deserialize(learner.to_bytes())
    assert not len(after.arrays["text.pending"])
    assert before.fingerprints[50] not in after.fingerprints.values()
    assert "secret" not in after.ids.values()
    assert not learner.forget(erasure)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights", lambda array: array[:1_000]),
        ("weights", lambda array: array * np.nan),
        ("pending", lambda array: array[:-1]),
        ("pending", lambda array: -array),
        ("gradient_powers", lambda array: array - 1),
        ("trust", lambda array: array[:1]),
    ],
)
def test_damaged_arrays_are_refused(name, damage):
    saved = MODEL_FORMAT.deserialize(scores_of(examples(40), delay=5)[1].to_bytes())
    saved.arrays[f"text.{name}"] = damage(saved.arrays[f"text.{name}"])
    with pytest.raises(SnapshotError, match="corrupt"):
        load_learner(MODEL_FORMAT.serialize(saved))


def test_a_known_text_field_needs_no_mark():
    marked, plain = scores_of(examples(40))[1], scores_of(examples(40))[1]
    x = {"subject": "my parcel"}
    assert plain.predict_proba_one(x) == marked.predict_proba_one({SUBJECT: "my parcel"})
    plain.learn_one(x, "shipping")
    marked.learn_one({SUBJECT: "my parcel"}, "shipping")
    assert plain.to_bytes() == marked.to_bytes()


def test_a_description_names_the_text():
    description = describe(scores_of(examples(40))[1].to_bytes())
    assert description["features"] == {SUBJECT: "text"}


@pytest.mark.parametrize("spec", ["iblds", "blend", "window"])
def test_the_other_learners_leave_text_out(spec):
    plain, given_text = create_learner(spec), create_learner(spec)
    for i, (x, y) in enumerate(examples(60)):
        plain.learn_one({"a": i % 5}, y)
        given_text.learn_one({"a": i % 5, SUBJECT: x[SUBJECT] * 100}, y)
    assert plain.to_bytes() == given_text.to_bytes()
