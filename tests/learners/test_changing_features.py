"""Features whose kind is unclear at first, that come and go, or that records leave out."""

from random import Random

import numpy as np
import pytest

from iblds import InvalidInputError, Limits, create_learner, load_learner
from iblds.core.events import Example
from iblds.job.inference.infer import propose
from iblds.job.inference.proposal import Sample
from iblds.wire.fields import FieldMapping, Fields

EACH = pytest.mark.parametrize("spec", ["iblds", "hybrid"])
OWN_MODEL = "tests.own_models:bayes"
TAKES_NO_TEXT = "river.tree:HoeffdingTreeClassifier"


def prices(count=400, spell=lambda price: price):
    random = Random(0)
    amounts = [round(random.uniform(1, 1_000), 2) for _ in range(count)]
    return [{"price": spell(amount)} for amount in amounts], [amount > 700 for amount in amounts]


def late_accuracy(learner, xs, ys, last):
    return np.mean(np.array(learner.test_then_train(xs, ys)[-last:]) == ys[-last:])


@EACH
@pytest.mark.parametrize("first", ["", "N/A", "-", "unknown", "980", True])
@pytest.mark.parametrize("spell", [float, round, "{:.2f}".format], ids=["float", "int", "text"])
def test_a_first_value_does_not_make_a_price_a_category(spec, first, spell):
    (xs, ys), learner = prices(spell=spell), create_learner(spec)
    xs[0], xs[200] = {"price": first}, {"price": ""}
    assert late_accuracy(learner, xs, ys, 100) > 0.94
    assert learner.feature_kinds() == {"price": "numeric"}


@pytest.mark.parametrize(
    ("spec", "start", "first", "name"),
    [
        (OWN_MODEL, 0, "unknown", "price"),
        (TAKES_NO_TEXT, 0, "", "price"),
        (TAKES_NO_TEXT, 0, True, "price"),
        (TAKES_NO_TEXT, 150, "980", "price"),
        (TAKES_NO_TEXT, 150, True, "price (numeric)"),
    ],
)
def test_a_first_value_does_not_decide_for_an_own_model(spec, start, first, name, monkeypatch):
    monkeypatch.setenv("IBLDS_STATE_KEY", "a secret")
    (xs, ys), learner = prices(600, "{:.2f}".format), create_learner(spec)
    xs[: start + 1] = [*[{}] * start, {"price": first}]
    learner.test_then_train(xs[: start + 3], ys[: start + 3])
    learner = load_learner(learner.to_bytes(), learner=spec)
    assert late_accuracy(learner, xs[start + 3 :], ys[start + 3 :], 100) > 0.9
    assert learner.checked_features({"price": "5"}).values == {name: 5.0}


@pytest.mark.parametrize("spec", ["iblds", "hybrid", TAKES_NO_TEXT])
@pytest.mark.parametrize("name", ["price", "weight"])
def test_quantities_in_quoted_digits_become_numbers(spec, name):
    (xs, ys), learner = prices(spell="{:.0f}".format), create_learner(spec)
    assert late_accuracy(learner, [{name: x["price"]} for x in xs], ys, 100) > 0.9
    assert learner.feature_kinds() == {name: "numeric"}


@pytest.mark.parametrize("spec", ["iblds", OWN_MODEL])
def test_a_model_sorts_quoted_digits_as_init_does(spec):
    random = Random(0)
    spellings = {
        "weight": str,
        "quantity": lambda n: str(n % 10),
        "floor": lambda n: str(n % 10),
        "mcc": lambda n: str(5_000 + n),
        "account_no": str,
        "area": lambda n: f"{n * 997:05}",
        "shop": lambda n: str(40_000_001 + 37 * n),
        "card": lambda n: str(10**18 + n),
    }
    xs = [{k: spell(random.randrange(60)) for k, spell in spellings.items()} for _ in range(300)]
    learner = create_learner(spec)
    learner.test_then_train(xs, [0] * 300)
    numeric = [name for name, kind in learner.feature_kinds().items() if kind == "numeric"]
    proposal = propose(Sample("events", 300, xs), None, {}, needs_id=False)
    assert sorted(numeric) == sorted(proposal.kinds["numbers"]) == ["quantity", "weight"]


@pytest.mark.parametrize("spec", ["iblds", "hybrid", OWN_MODEL])
def test_a_first_number_does_not_make_words_dead_letters(spec):
    xs, learner = [{"size": 7}] + [{"size": "s"}, {"size": "xl"}] * 40, create_learner(spec)
    learner.test_then_train(xs, [x["size"] == "xl" for x in xs])
    assert learner.feature_kinds() == {"size": "categorical"}
    assert learner.predict_one({"size": "xl"}) is True


def test_a_word_is_missing_among_numbers_in_text_and_refused_among_plain_ones():
    texts, plain = create_learner("iblds"), create_learner("iblds")
    texts.test_then_train(*prices(50, str))
    texts.learn_one({"price": "ask"}, True)
    assert texts.feature_kinds() == {"price": "numeric"}
    plain.test_then_train(*prices(50))
    assert plain.predict_one({"price": "980"}) is True
    with pytest.raises(InvalidInputError, match="'price' is numeric"):
        plain.learn_one({"price": "ask"}, True)


def test_codes_that_start_like_numbers_end_as_categories():
    codes = [f"V{n % 20}" if n % 10 == 9 or n % 7 == 6 else f"{n % 97}.1" for n in range(600)]
    learner = create_learner("iblds")
    learner.test_then_train([{"code": code} for code in codes], [0] * 600)
    assert learner.feature_kinds() == {"code": "categorical"}


@pytest.mark.parametrize("spell", ["{:05}".format, lambda n: str(10**18 + n), lambda n: 10**18 + n])
def test_an_id_loses_no_digit(spell):
    learner = create_learner("knn")
    learner.test_then_train([{"shop": spell(n % 40)} for n in range(200)], [0] * 200)
    assert learner.explain_one({})[0].x == {"shop": str(spell(39))}


@pytest.mark.parametrize("spell", [float, round])
def test_numbers_of_the_categorical_option_stay_categories(spell):
    (xs, ys), learner = prices(100, spell), create_learner("knn")
    learner.test_then_train(map(FieldMapping(Fields(categorical=("price",))).features, xs), ys)
    assert learner.explain_one({})[0].x == {"price": str(xs[-1]["price"])}


@pytest.mark.parametrize("spec", ["iblds", "hybrid", "blend"])
def test_a_new_field_is_learned_after_a_map_has_filled_the_limit(spec):
    random, learner = Random(0), create_learner(spec, limits=Limits(max_features=20))
    xs = [
        {"attrs": {f"k{step}": step % 2 or "a"}, "kept": random.random()} for step in range(1_600)
    ]
    for x in xs[300:]:
        x["late"] = random.random()
    assert late_accuracy(learner, xs, [x.get("late", 0) > 0.5 for x in xs], 200) > 0.85
    assert {"kept", "late"} <= learner.feature_names
    assert len(learner.feature_names) <= 20


def test_an_own_model_learns_on_at_the_limit():
    learner = create_learner(OWN_MODEL, limits=Limits(max_features=5))
    learner.test_then_train([{"a": 1, f"k{step}": 1} for step in range(20)], [0, 1] * 10)
    assert (learner.examples, len(learner.feature_names)) == (20, 5)


@EACH
def test_a_new_vocabulary_replaces_the_old_one(spec):
    random, learner = Random(0), create_learner(spec, limits=Limits(max_features=40))
    picks = [random.sample(range(10), 3) for _ in range(2_600)]
    xs = [{"tags": [f"{step // 1_300}w{n}" for n in pick]} for step, pick in enumerate(picks)]
    assert late_accuracy(learner, xs, [0 in pick or 1 in pick for pick in picks], 200) > 0.9
    assert not any(name.startswith("tags[0") for name in learner.feature_names)


def test_a_wide_hybrid_soon_uses_a_new_feature():
    random, learner = Random(0), create_learner("hybrid:size=100,window=3000")
    wide = {f"constant{n}": 0 for n in range(200)}
    learner.test_then_train([wide] * 3_000, [True, False] * 1_500)
    xs = [wide | {f"flag{n}": int(random.random() < 0.04) for n in range(16)} for _ in range(1_500)]
    assert late_accuracy(learner, xs, [any(x.values()) for x in xs], 300) > 0.95


def customers(count, *, is_informative=True):
    random = Random(0)
    orders = [random.choice([0, 0, 0, 1, 2, 3, 4, 5, 6]) for _ in range(count)]
    xs = [{"age": random.randrange(18, 80)} | ({"orders": n} if n else {}) for n in orders]
    return xs, [
        n == 0 if is_informative else x["age"] > 50 for n, x in zip(orders, xs, strict=True)
    ]


@pytest.mark.parametrize("spec", ["iblds", "window", "blend", "hybrid"])
def test_an_absence_can_be_learned_from(spec):
    assert late_accuracy(create_learner(spec), *customers(700), 200) > 0.97


def test_an_absence_that_says_nothing_adds_no_feature():
    learner = create_learner("iblds")
    learner.test_then_train(*customers(3_000, is_informative=False))
    assert set(learner.feature_names) == {"age", "orders"}


@pytest.mark.parametrize(
    ("spec", "task"),
    [
        *[
            (spec, "classification")
            for spec in (
                "iblds:index=mtree",
                "blend:lag=5",
                "lwf",
                "selftrain:start=30,strategy=window",
            )
        ],
        ("hybrid:size=150,window=333", "classification"),
        ("hybrid:size=150,window=333", "regression"),
        ("iblds", "regression"),
    ],
)
def test_revisions_depend_on_neither_batches_nor_saving(spec, task):
    random, limits = Random(0), Limits(max_features=12)
    xs, ys = customers(800)
    ys = list(map(int, ys))
    for step, x in enumerate(xs):
        x |= {"orders": x.get("orders")} if step < 60 else {}
        x |= {"price": random.random() if step else "ask", "size": "ab"[step % 2] if step else 1}
        x |= {f"k{step // 9}": step // 9 % 2 or f"v{step % 3}"} if step > 200 else {}
    whole, single = (create_learner(spec, task=task, limits=limits) for _ in range(2))
    batch = whole.new_batch()
    for x, y in zip(xs, ys, strict=True):
        if not batch.add_batch_fast([Example(x, y)]):
            batch.add_example(Example(x, y))
    for step, expected in enumerate(batch.run().y):
        if step % 41 == 0 or step < 14:
            single = load_learner(single.to_bytes(), limits=limits)
        assert single.predict_one(xs[step]) == expected
        single.learn_one(xs[step], ys[step])
    assert single.to_bytes() == whole.to_bytes()
    assert "k22" not in whole.feature_names
