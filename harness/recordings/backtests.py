"""Records the models that two backtests save, which hold every layer of hybrid."""

import random
from typing import Any

import iblds

_EVENTS, _QUERIES = 4_000, 30
_START_SECONDS, _DAY_SECONDS, _EVENTS_PER_DAY = 1_767_225_600, 86_400, 200
_LEARNER = "hybrid:size=40,window=100"
_FIELDS = {"id": "id", "time": "time", "label": "label", "label_time": "labelled"}
# These options put imputed rows into the long-term sample.
_EXPLORING: dict[str, Any] = {"threshold": 0.2, "blocking": True, "explore": 0.5}


def record() -> dict[str, Any]:
    frauds = iblds.Job.from_options(
        **_FIELDS,
        **_EXPLORING,
        default_label=False,
        after="3d",
        entities="card",
        text="note",
        weight="weight",
    )
    amounts = iblds.Job.from_options(**_FIELDS, task="regression", quantiles="0.5,0.9")
    return {
        "classification": _record_model(frauds, [_payment(n) for n in range(_EVENTS + _QUERIES)]),
        "regression": _record_model(amounts, [_ride(n) for n in range(_EVENTS + _QUERIES)]),
    }


def _record_model(job: iblds.Job, events: list[dict[str, Any]]) -> dict[str, Any]:
    result = iblds.evaluate(events[:_EVENTS], learners=_LEARNER, config=job, report=False)
    (learner,) = result.models.values()
    queries = [
        {name: value for name, value in event.items() if not name.startswith("label")}
        for event in events[_EVENTS:]
    ]
    answer = learner.predict_proba_one if learner.classes else learner.predict_quantiles_one
    return {
        "model": learner.to_bytes(),
        "examples": learner.examples,
        "queries": queries,
        "answers": [list(answer(x).values()) for x in queries],
    }


def _event(number: int) -> dict[str, Any]:
    return {"id": number, "time": _START_SECONDS + number * _DAY_SECONDS // _EVENTS_PER_DAY}


def _payment(number: int) -> dict[str, Any]:
    rng, event = random.Random(number), _event(number)
    card, amount = rng.randrange(40), rng.randrange(500)
    note = " ".join(rng.sample(["gift", "rent", "urgent", "lunch", "refund", "ticket"], 2))
    is_fraud = rng.random() < 0.01 + 0.3 * (card < 3) + 0.2 * (amount > 400 and "urgent" in note)
    reported = event["time"] + rng.randrange(2 * _DAY_SECONDS) if is_fraud else None
    features = {"card": f"c{card}", "amount": amount, "note": note, "weight": rng.choice([1, 2])}
    return event | features | {"label": is_fraud, "labelled": reported}


def _ride(number: int) -> dict[str, Any]:
    rng, event = random.Random(number), _event(number)
    distance, is_member = rng.randrange(1, 20), rng.random() < 0.5
    seconds = round(100 * distance * rng.lognormvariate(0, 0.1 if is_member else 0.6))
    features = {"distance": distance, "is_member": is_member}
    return event | features | {"label": seconds, "labelled": event["time"] + seconds}
