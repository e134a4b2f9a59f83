"""Tests that a backtest gives the same answers and model whether or not rows come in bulk."""

import numpy as np
import pytest

import iblds
from iblds.evaluation.backtest import replay
from iblds.features.encoding import entity_ids
from iblds.learners.rows import batch, bulk
from iblds.learners.rows.batch import RowBatch
from tests.entities.payments import OPTIONS, payments

LABELS_IN_ROWS = {"time": "time", "label_time": "known", "entities": "card,terminal"}


def awkward_payments():
    """They have new and missing categories, a missing number, a late field and a repeated id."""
    events, chargebacks = payments(3_000, days=20)
    rows = np.arange(len(events))
    events["shop"] = [f"s{row // 1_100}" for row in rows]
    events["abroad"] = (rows % 5 == 0) & (rows > 700)
    events["items"] = np.where(rows > 400, rows % 7, np.nan)
    events.loc[rows % 211 == 0, "card"] = None
    events.loc[rows % 307 == 0, "amount"] = np.nan
    events.loc[2_000, "id"] = events["id"][1_990]
    return events, chargebacks


def evaluate(kind):
    events, chargebacks = awkward_payments()
    options = {
        "id": "id",
        "max_categories": 290 if kind == "evicted" else None,
    }
    if kind in ("classes", "numbers"):
        events["known"] = events["time"] + np.timedelta64(1, "D")
        is_fraud = events["id"].isin(chargebacks["id"])
        events["label"] = is_fraud * events.index if kind == "numbers" else is_fraud
        task = "regression" if kind == "numbers" else "classification"
        return iblds.evaluate(events, label="label", task=task, **LABELS_IN_ROWS, **options)
    if kind == "weighted":
        events["weight"], options["weight"] = 1.0 + (events.index % 50 == 0), "weight"
    return iblds.evaluate(
        events, labels=chargebacks, entities="card,terminal", **OPTIONS, **options
    )


@pytest.mark.parametrize("kind", ["early", "masked", "evicted", "weighted", "classes", "numbers"])
def test_rows_in_bulk_give_the_answers_and_the_model_of_single_rows(kind, monkeypatch):
    monkeypatch.setattr(replay, "_MIN_CURVE_STEP", 300)  # this is the size of a batch
    if kind == "masked":
        monkeypatch.setattr(entity_ids, "_MAX_CATEGORIES", 270)
        monkeypatch.setattr(batch, "LONG_LAG", 100)
    in_bulk, add_run = [], RowBatch._add_run

    def counting(self, rows, plain, run):
        is_added = add_run(self, rows, plain, run)
        in_bulk.append(is_added * (run.stop - run.start))
        return is_added

    monkeypatch.setattr(RowBatch, "_add_run", counting)
    result = evaluate(kind)
    assert (count := sum(in_bulk)) > 300
    model = result.models["hybrid"]
    assert bool(model.model.schema.id_mask.placeholders) == (kind == "masked")
    monkeypatch.setattr(bulk, "MIN_RUN", 10**9)
    singly = evaluate(kind)
    assert sum(in_bulk) == count
    assert result.predictions == singly.predictions
    assert model.to_bytes() == singly.models["hybrid"].to_bytes()
