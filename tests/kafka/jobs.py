"""A user's topics of payments and chargebacks, and what a job must have made of them."""

import json

from harness.processes import eventually
from iblds.kafka.topics import ensure_topic
from iblds_cli.demo.scrape import scrape
from iblds_consumers.control.commands import is_command


class Job:
    def __init__(self, pipeline):
        self.pipeline, self.names = pipeline, pipeline.names
        self.events, self.labels = (
            f"{self.names.prefix}-{suffix}" for suffix in ("sales", "returns")
        )
        self.topics = ("--events-topic", self.events, "--labels-topic", self.labels)
        ensure_topic(pipeline.cluster, self.events, 6)
        ensure_topic(pipeline.cluster, self.labels, 3)

    def messages(self, topic):
        records = self.pipeline.read(topic)
        return [json.loads(record.value()) for record in records if not is_command(record)]

    def examples(self, count, timeout=90):
        def enough():
            found = [example for example in self.messages(self.names.examples) if "x" in example]
            return len(found) >= count and found

        return eventually(enough, f"{count} examples", timeout)

    def charged_back(self):
        return {message.key().decode() for message in self.pipeline.read(self.labels)}


def port_of(run, consumer):
    def ports():
        return [
            started["port"]
            for started in run.events("worker started")
            if started["consumer"] == consumer
        ]

    return eventually(ports, f"the start of the {consumer}", 120)[-1]


def check_init_and_run(pipeline, folder, *options):
    """The simulated job, from history to live answers. Returns its job file."""
    job, file = Job(pipeline), folder / "job.toml"
    pipeline.run("produce", "payments", *job.topics, "--examples", 6_000, *options)
    sent = [len(pipeline.read(topic)) for topic in (job.events, job.labels)]
    pipeline.run("init", *job.topics, "--output", file, *options)
    file.write_text(file.read_text() + 'log_level = "debug"\n')  # in [learn]
    run = pipeline.start("run", file, "--metrics-port", 0, "--partitions", 2)
    ports = {name: port_of(run, name) for name in ("relay", "metrics", "learner")}

    # Two thirds of the 90 days are past their wait.
    eventually(
        lambda: scrape(ports["metrics"]).get(job.events, {}).get("examples_total", 0) > 4_000
    )
    examples, fraud = job.examples(4_001), job.charged_back()
    assert [int(example["id"][-8:]) for example in examples] == list(range(4_001))
    assert [example["y"] for example in examples] == [
        example["id"] in fraud for example in examples
    ]
    assert type(examples[0]["x"]["amount"]) is float
    assert job.messages(job.names.answers) == []
    relayed = scrape(ports["relay"])[""]
    assert (relayed["relay_labels_total"], relayed["relay_unmatched_labels"]) == (len(fraud), 0)
    assert "pr_auc" in scrape(ports["metrics"])[job.events]
    assert [len(pipeline.read(topic)) for topic in (job.events, job.labels)] == sent

    live = pipeline.start(
        "produce", "payments", *job.topics, "--history", 0, "--rate", 50, *options
    )
    answer, *_ = eventually(lambda: job.messages(job.names.answers))
    assert live.stop() == 0
    assert (answer["examples"], answer["proba"].keys()) == (4_001, {"false", "true"})
    assert "warning" not in answer
    assert run.stop() == 0
    assert run.events("checkpoint committed")
    said = pipeline.run("status", check=False).stdout
    assert "learner: recent PR-AUC 0." in said
    assert "(answers before their labels)" in said
    assert " positives found" in said
    assert pipeline.read(job.names.dead_letters) == []
    return file.read_text()
