"""Tests that evaluations find entities, learn from their history, and never see the future."""

import pickle

import numpy as np
import pandas as pd
import pytest

import iblds
from iblds.core.erasure import Erasure
from iblds.errors import SettingsError
from tests.entities.payments import OPTIONS, Recorder, payments


def backtest(events, chargebacks, **options):
    return iblds.evaluate(events, labels=chargebacks, **OPTIONS | options)


def logged(result):
    (model,) = result.models.values()
    return model.model.queries


def test_inference_finds_the_entities_whose_history_finds_a_compromised_terminal():
    found, none = (backtest(*payments(), **own) for own in ({}, {"entities": "none"}))
    assert found.job.enrichment.entities == ("card", "terminal")
    assert any(note.startswith("guessed --entities card, terminal") for note in found.notes)
    assert found.table[0]["pr_auc"] > 2 * none.table[0]["pr_auc"]
    assert not any("log_count" in name for name in none.models["hybrid"].feature_names)


def test_a_job_with_no_entities_and_another_learner_get_none():
    events, chargebacks = payments(600)
    job = iblds.Job.from_options(**OPTIONS, id="id")
    assert not iblds.evaluate(events, labels=chargebacks, config=job).job.enrichment
    assert not backtest(events, chargebacks, learners="window").job.enrichment


def test_no_feature_depends_on_a_later_event_or_label():
    events, chargebacks = payments(3_000)
    cut = events["time"][2_000]
    options = {"entities": "card,terminal", "learners": Recorder()}
    whole = logged(backtest(events, chargebacks, **options))
    earlier = (frame[frame["time"] < cut] for frame in (events, chargebacks))
    past = logged(backtest(*earlier, **options))
    assert past == whole[: len(past)]
    assert max(x.get("terminal.label_rate_7d", 0) for x in past) > 0.1


@pytest.mark.parametrize("delay", [0, 3])
def test_in_row_order_a_label_counts_when_the_learner_gets_it(delay):
    rows = [
        {"time": 1_700_000_000 + row, "card": f"c{row // 10}", "label": int(row % 10 == 4)}
        for row in range(2_500)
    ]
    result = iblds.evaluate(rows, time="time", entities="card", delay=delay, learners=Recorder())
    last_labels = [x["card.last_label"] for x in next(iter(result.models.values())).model.examples]
    assert [row for row, label in enumerate(last_labels) if label == "class 1"] == list(
        range(5 + delay, 2_500, 10)
    )


def test_a_saved_model_carries_the_history_and_keeps_it_current(tmp_path):
    events, chargebacks = payments()
    (result := backtest(events, chargebacks)).save(tmp_path / "model")
    model = iblds.load_learner((tmp_path / "model").read_bytes())
    compromised = events.merge(chargebacks["id"])["terminal"].iloc[-1]
    event = {"time": events["time"].max(), "card": "c1", "terminal": compromised, "amount": 20.0}
    answer = model.predict_proba_one(event)
    assert answer == result.models["hybrid"].predict_proba_one(event)
    assert answer == pickle.loads(pickle.dumps(model)).predict_proba_one(event)
    assert answer[1] > 5 * (usual := model.predict_proba_one(event | {"terminal": "new"})[1])
    assert model.explain_features(event)[0].feature.startswith("terminal")
    for _ in range(10):
        model.learn_one(event | {"terminal": "new"}, 1)
    assert model.predict_proba_one(event | {"terminal": "new"})[1] > 5 * usual


@pytest.mark.parametrize(("delay", "is_masked"), [(100, False), (2_000, True)])
def test_late_labels_take_an_id_of_many_values_out_of_the_model_but_not_out_of_reach(
    delay, is_masked
):
    rows = [
        {"time": 1_700_000_000 + row, "card": f"c{row % 1_500}", "shop": f"s{row % 30}"}
        | {"label": row % 7 == 0}
        for row in range(4_000)
    ]
    model = iblds.evaluate(rows, time="time", delay=delay, learners="hybrid").models["hybrid"]
    model = iblds.load_learner(model.to_bytes())
    nearest = model.explain_one(rows[-1] | {"label": None})[0].x
    assert (nearest["card"] == "any", nearest["shop"] == "any") == (is_masked, False)
    assert model.forget(Erasure.of(values=[("card", "c1499")]))
    assert not model.forget(Erasure.of(values=[("card", "c1499")]))


def test_one_very_late_label_leaves_an_id_in_the_model():
    rows = [
        {"time": (time := 1_700_000_000 + row), "card": f"c{row % 1_500}", "label": row % 7 == 0}
        | {"known": time + (2_500 if row == 9 else 1)}
        for row in range(4_000)
    ]
    options = {"time": "time", "label_time": "known", "entities": "card", "learners": "hybrid"}
    model = iblds.evaluate(rows, **options).models["hybrid"]
    assert model.explain_one({"time": 1_700_004_000, "card": "c7"})[0].x["card"] != "any"


def test_ids_that_seldom_recur_or_are_numbers_are_entities_but_amounts_and_prose_are_not():
    random, count = np.random.default_rng(0), 3_000
    frame = pd.DataFrame(
        {
            "id": range(count),
            "time": pd.date_range("2025-01-01", periods=count, freq="min"),
            "account": [f"a{n}" for n in random.integers(0, 50_000, count)],
            "customer": random.integers(0, 300, count),
            "account_age": random.integers(0, 300, count),
            "country": random.choice(["de", "fr"], count),
            "note": [f"sent by the shop {n} today" for n in random.integers(0, 99, count)],
            "label": random.integers(0, 2, count),
        }
    )
    job = iblds.evaluate(frame, time="time", learners="hybrid").job
    assert job.enrichment.entities == ("account", "customer")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entities": "crad"}, "--entities names 'crad'"),
        ({"entities": "card", "ignore": "card"}, "'card' is in both --entities and --ignore"),
        ({"entities": [f"f{n}" for n in range(17)]}, "16 fields at most"),
    ],
)
def test_a_wrong_entity_is_named(options, message):
    with pytest.raises((SettingsError, iblds.InvalidInputError), match=message):
        backtest(*payments(100), **options)
