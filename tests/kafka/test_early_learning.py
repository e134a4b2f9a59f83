"""Tests that a running job learns from reports while their events still wait."""

import time
from random import Random

from harness.processes import eventually
from iblds.learners.preparation import warm_up
from iblds.sources.synthetic.payments import as_iso
from tests.kafka.jobs import Job

DAY, PER_DAY, DAYS, NEW_FRAUD_DAY = 86_400, 200, 36, 30
OPTIONS = (
    "--id=tx",
    "--time=at",
    "--label-on-arrival=true",
    "--default-label=false",
    "--after=10d",
)


def test_the_answers_show_a_new_kind_of_fraud_before_any_of_its_waits_has_ended(pipeline):
    job, random, start = Job(pipeline), Random(0), time.time() - DAYS * DAY
    records = {job.events: [], job.labels: []}
    for tx in range(DAYS * PER_DAY):
        day, shop = tx / PER_DAY, f"s{random.randrange(5)}"
        records[job.events].append((day, {"tx": tx, "shop": shop}))
        if random.random() < (0.4 if shop == ("s1" if day < NEW_FRAUD_DAY else "s2") else 0.005):
            records[job.labels].append((day + random.random(), {"tx": tx}))

    def send(first_day, end_day):
        for topic, timed in records.items():
            due = [(day, record) for day, record in timed if first_day <= day < end_day]
            pipeline.send(
                topic, "k", [record | {"at": as_iso(start + day * DAY)} for day, record in due]
            )

    def chance(shop):
        return client.ask({"shop": shop}, stream=job.events).proba.get("true", 0)

    warm_up("hybrid")
    pipeline.start("learn", "--learner", "hybrid", "--positive", "true").ready()
    send(0, NEW_FRAUD_DAY - 1)
    pipeline.start("relay", *job.topics, *OPTIONS, "--entities", "none")
    history = job.examples(19 * PER_DAY)
    send(NEW_FRAUD_DAY - 1, NEW_FRAUD_DAY)
    job.examples(len(history) + 1)
    with pipeline.client() as client:
        eventually(lambda: chance("s1") > 0.2, "the old kind of fraud")
        assert chance("s2") < 0.05
        send(NEW_FRAUD_DAY, DAYS)
        eventually(lambda: chance("s2") > max(0.1, 3 * chance("s0"), chance("s1")), "the new kind")
    assert max(example["id"] for example in job.examples(1)) < NEW_FRAUD_DAY * PER_DAY
    assert pipeline.read(job.names.dead_letters) == []
