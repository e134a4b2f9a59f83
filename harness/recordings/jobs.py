"""Records a whole job of payments and chargebacks, which is stopped while events wait.

The job waits ten years for a label. Payments that are older than that are learned at once, and
those of five years ago wait. A test shortens `after` to end their wait, on whatever day it runs.
"""

import random
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from harness.recordings.deployment import Deployment, wait_until
from iblds import create_learner

_STREAM, _LEARNER = "payments", "hybrid:size=40,window=100"
_JOB_FILE = """\
time = "time"
positive = "true"
threshold = 0.3
blocking = false

[relay]
events_topic = "{prefix}.payments"
labels_topic = "{prefix}.chargebacks"
stream = "{stream}"
id = "payment_id"
label_on_arrival = true
default_label = false
after = "3650d"
entities = ["card"]

[learn]
learner = "{learner}"
"""
# This is twice the time in which every stage commits its progress.
_SETTLING_SECONDS = 10


class Payment(NamedTuple):
    id: str
    time: datetime
    features: dict[str, Any]
    is_fraud: bool


def record(address: str) -> dict[str, Any]:
    deployment, rng = Deployment(address), random.Random(2)
    for topic in ("payments", "chargebacks"):
        deployment.create_topic(topic)
    job_file = _JOB_FILE.format(prefix=deployment.prefix, stream=_STREAM, learner=_LEARNER)
    # The relay deletes the oldest payments from its pending topic, and still holds the recent ones.
    oldest, recent = _payments(rng, "oldest", 150, 20), _payments(rng, "recent", 30, 11)
    waiting, probes = _payments(rng, "waiting", 40, 5), _payments(rng, "probe", 30, 0)
    erased = next(payment for payment in waiting if payment.is_fraud)
    queries = [payment.features for payment in probes]

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.toml")
        path.write_text(job_file)
        # The history topic keeps an imported base at once, and other bases only after an hour.
        _import(deployment, create_learner(_LEARNER).to_bytes())
        _send(deployment, oldest)
        with deployment.running(("run", path, "--metrics-port", deployment.metrics_port)) as client:
            deployment.wait_for_series("iblds_examples_total", [len(oldest)])
            _send(deployment, waiting)
            wait_until(lambda: len(deployment.read_json("answers")) == len(waiting), "the answers")
            served = {answer["id"]: answer for answer in deployment.read_json("answers")}
            deployment.run("forget", "--id", erased.id)
            _send(deployment, recent)
            deployment.wait_for_series("iblds_examples_total", [len(oldest + recent)])
            time.sleep(_SETTLING_SECONDS)
            model = deployment.export(_STREAM)
            # This empties the journal. A restore learns the journal again, so the recorded answers
            # would otherwise pin how hybrid learns.
            _import(deployment, model, "--replace")
            answers = [
                msgspec.to_builtins(client.ask(x, stream=_STREAM, id=number))
                for number, x in enumerate(queries)
            ]
            series = deployment.series()
    return {
        "job_file": job_file,
        "stream": _STREAM,
        "kafka": deployment.dump(),
        "learned": [payment.id for payment in oldest + recent],
        "waiting": [
            {
                "id": payment.id,
                "time": payment.time.isoformat(),
                "y": payment.is_fraud,
                "served": served[payment.id],
            }
            for payment in waiting
        ],
        "erased": erased.id,
        "model": model,
        "queries": queries,
        "answers": answers,
        "series": series,
    }


def _payments(rng: random.Random, name: str, count: int, years_ago: int) -> list[Payment]:
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(days=365 * years_ago)
    payments = []
    for number in range(count):
        amount, country = round(rng.uniform(1, 500), 2), rng.choice(["de", "fr", "us"])
        is_fraud = (amount > 300 and country != "de") != (rng.random() < 0.1)
        features = {"amount": amount, "country": country, "card": f"c{rng.randrange(8)}"}
        payments.append(
            Payment(f"{name}-{number}", start + timedelta(hours=number), features, is_fraud)
        )
    return payments


def _send(deployment: Deployment, payments: list[Payment]) -> None:
    """Sends the chargebacks first, so that none can miss the end of its payment's wait."""
    chargebacks = [
        {"payment_id": payment.id, "time": (payment.time + timedelta(days=2)).isoformat()}
        for payment in payments
        if payment.is_fraud
    ]
    events = [
        {"payment_id": payment.id, "time": payment.time.isoformat(), **payment.features}
        for payment in payments
    ]
    deployment.send("chargebacks", chargebacks)
    deployment.send("payments", events)


def _import(deployment: Deployment, model: bytes, *options: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "imported.model")
        path.write_bytes(model)
        deployment.run("state", "import", _STREAM, path, *options)
