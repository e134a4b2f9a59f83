"""Tests budgets, costs, the table of thresholds and simulated blocking, in `iblds.evaluate`."""

from collections import Counter
from functools import cache
from random import Random

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

import iblds
from iblds.errors import IbldsError
from tests.evaluation.histories import at
from tests.learners.test_explored_events import count_imputed_rows

PER_DAY, DAYS = 240, 24
OPTIONS = {"id": "tx", "time": "at", "label": "fraud", "label_time": "reported", "positive": True}
OPTIONS |= {"default_label": False, "after": "3d", "entities": "none"}


@cache
def payments():
    """The amount says nothing about the risk."""
    random, rows = Random(0), []
    for tx in range(PER_DAY * DAYS):
        hours, risk = tx * 24 / PER_DAY, random.random()
        is_fraud = random.random() < 0.6 * risk**4
        row = {"tx": tx, "at": at(hours), "risk": risk, "shop": f"s{random.randrange(30)}"}
        row["amount"] = round(random.lognormvariate(3, 1.3), 2)
        reported = at(hours + random.random() * 48) if is_fraud else None
        rows.append(row | {"fraud": is_fraud, "reported": reported})
    return rows


def run(rows=None, learners="hybrid", **options):
    return iblds.evaluate(rows or payments(), learners=learners, **OPTIONS | options)


def answered(result):
    return [line for line in result.predictions if line["y"] is not None]


def amount_of(line):
    return payments()[line["id"]]["amount"]


def test_a_budget_by_value_catches_more_money_with_as_many_flags():
    caught = {}
    for value in (None, "amount"):
        result = run(budget="10/d", value=value)
        flags = [line for line in answered(result) if line["y"]]
        assert all("threshold" in line for line in flags)
        assert max(Counter(line["time"][:10] for line in flags).values()) <= 14
        assert result.table[0]["flags"] == len(flags)
        assert result.table[0]["flags_per_day"] == pytest.approx(10, rel=0.1)
        caught[value] = sum(amount_of(line) for line in flags if line.get("label"))
    assert caught["amount"] > 1.3 * caught[None]
    assert result.table[0]["value_caught"] == pytest.approx(caught["amount"])


def test_a_cost_flags_what_is_expected_to_lose_more_and_a_budget_limits_that():
    result = run(cost=15, value="AMOUNT")
    for line in answered(result):
        expected = line["proba"].get("true", 0) * amount_of(line)
        assert line["y"] == (expected > 15)
        assert line.get("expected_value", 0) == expected
    assert result.table[0]["flags_per_day"] > 8
    limited = run(cost=15, value="amount", budget="4/d")
    assert all(line["expected_value"] > 15 for line in answered(limited) if line["y"])
    assert limited.table[0]["flags_per_day"] == pytest.approx(4, rel=0.15)
    ample = run(cost=15, value="amount", budget="200/d")
    assert ample.table[0]["flags"] == pytest.approx(result.table[0]["flags"], rel=0.01)


def test_a_saved_model_applies_the_cost():
    model = iblds.load_learner(run(cost=15, value="amount").models["hybrid"].to_bytes())
    events = [{"at": at(0), "risk": 0.9, "amount": amount} for amount in (5, 5_000, "5000", None)]
    assert list(map(model.predict_one, events)) == [False, True, True, False]
    assert model.test_then_train(iter(events[:2]), [False, False]) == [False, True]


def test_a_missing_or_negative_value_counts_as_zero():
    odd = {0: None, 1: -500.0}
    rows = [row | {"amount": odd.get(row["tx"] % 5, row["amount"])} for row in payments()]
    result = run(rows, budget="200/d", value="amount")
    worthless = [line for line in answered(result) if line["id"] % 5 in odd]
    assert not any(line["y"] or line.get("expected_value") for line in worthless)
    assert f"{len(worthless):,} events have no positive number in 'amount'" in "".join(result.notes)


def test_a_cost_needs_no_times():
    rows = [{name: row[name] for name in ("risk", "amount", "fraud")} for row in payments()[:2_000]]
    result = iblds.evaluate(rows, "fraud", "hybrid", positive=True, cost=15, value="amount")
    for line in answered(result):
        assert line["y"] == (line["proba"].get("true", 0) * rows[line["row"]]["amount"] > 15)
    assert result.table[0]["flags"] > 50
    assert "flags_per_day" not in result.table[0]


@pytest.mark.parametrize("value", [None, "amount"])
def test_the_table_of_thresholds_agrees_with_scikit_learn(value):
    result = run(value=value)
    lines, rows = answered(result), result.table[0]["thresholds"]
    scores = np.array([line["proba"].get("true", 0) for line in lines])
    amounts = np.array(list(map(amount_of, lines)))
    is_scored = np.array(["label" in line for line in lines])
    truth = np.array([line.get("label", False) for line in lines])
    days = (lines[-1]["id"] - lines[0]["id"]) / PER_DAY
    assert 5 <= len(rows) <= 10
    for row in rows:
        flags = scores * amounts > row["threshold"] if value else scores >= row["threshold"]
        assert row["flags_per_day"] == pytest.approx(flags.sum() / days)
        assert row["precision"] == pytest.approx(
            precision_score(truth[is_scored], flags[is_scored])
        )
        assert row["recall"] == pytest.approx(recall_score(truth[is_scored], flags[is_scored]))
        assert row.get("value_caught") == (value and pytest.approx(amounts[flags & truth].sum()))
    assert "flags a day" in repr(result)


class Teller:
    """Flags by the risk alone, and keeps what it is taught."""

    def __init__(self):
        self.examples, self.rates = {}, []

    def learn_one(self, x, y, w=1.0):
        self.examples[x["risk"]] = y, w

    def predict_proba_one(self, x):
        return {True: x["risk"] ** 4, False: 1 - x["risk"] ** 4}

    def predict_one(self, x):
        return x["risk"] ** 4 > 0.5


def test_blocked_events_are_not_learned_and_explored_ones_stand_for_them():
    learners = {"champion": Teller(), "other": Teller()}
    result = run(learners=learners, threshold=0.3, blocking=True, explore=0.25)
    lines = [line for line in result.predictions if line["learner"] == "champion"]
    blocked, explored = ([own for own in lines if own.get(k)] for k in ("blocked", "explored"))
    assert all(line["y"] for line in blocked)
    assert not any(line["y"] or line["proba"]["true"] < 0.3 for line in explored)
    assert len(explored) / len(blocked) == pytest.approx(1 / 3, rel=0.15)
    expected = {
        payments()[line["id"]]["risk"]: (line["label"], 4 if line.get("explored") else 1)
        for line in lines
        if "label" in line and not line.get("blocked")
    }
    assert [model.model.examples for model in result.models.values()] == [expected] * 2
    summary = result.table[0]
    assert (summary["blocked_events"], summary["explored_events"]) == (len(blocked), len(explored))
    for name in ("precision", "recall"):
        assert 0 < abs(summary[f"estimated_{name}"] - summary[name]) < 0.05


def test_a_backtest_gives_hybrid_the_propensities():
    result = run(threshold=0.3, blocking=True, explore=0.25)
    assert count_imputed_rows(result.models["hybrid"]) == 2 * result.table[0]["explored_events"] > 0


@pytest.mark.slow
def test_a_hidden_label_changes_no_answer():
    options = {"threshold": 0.3, "blocking": True, "entities": "shop"}
    first = run(**options)
    blocked = {line["id"] for line in first.predictions if line.get("blocked")}
    assert len(blocked) > 100
    flipped = {True: {"fraud": False, "reported": None}}
    rows = [
        row | flipped.get(row["fraud"], {"fraud": True, "reported": at(row["tx"] / 10 + 30)})
        if row["tx"] in blocked
        else row
        for row in payments()
    ]
    answers = [[line["proba"] for line in own.predictions] for own in (first, run(rows, **options))]
    assert answers[0] == answers[1]
    assert "estimated_recall" not in first.table[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": 15}, "name that field in --value"),
        ({"cost": -1, "value": "amount"}, "cost must be at least 0"),
        ({"cost": float("inf"), "value": "amount"}, "--cost must be at most"),
        ({"value": "amont"}, "--value names 'amont', but the fields are"),
        ({"value": "amount", "ignore": "amount"}, "--value must name a numeric feature"),
        ({"budget": "50"}, "such as 50/d"),
        ({"explore": 0.1}, "it needs --blocking"),
        ({"explore": 1, "blocking": True}, "--explore must be 0, or a share"),
        ({"explore": 0.1, "blocking": True, "learners": "iblds"}, "cannot learn from weights"),
        ({"budget": "5/d", "task": "regression", "positive": None}, "--budget flags a class"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(IbldsError, match=message):
        run(payments()[:300], **options)
