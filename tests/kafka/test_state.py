"""Copies, replaces and drops models, with running workers and a real broker."""

import json

from harness.processes import eventually
from iblds import create_learner
from iblds_cli.demo.scrape import scrape
from tests.kafka.control import EXAMPLES, HOME, has_model, time_between_records
from tests.kafka.jobs import Job
from tests.support import one_line_error, trained


def test_models_are_copied_replaced_and_dropped_while_workers_run(pipeline, tmp_path):
    topic, file = pipeline.names.examples, tmp_path / "model"
    pipeline.send(topic, "s", EXAMPLES[:900])
    pipeline.start("learn")
    metrics = pipeline.start("metrics")
    has_model(pipeline, EXAMPLES[:900])
    pipeline.run("state", "export", "s", file)
    after_export = time_between_records()
    pipeline.send(topic, "s", EXAMPLES[900:])
    pipeline.run("state", "import", "s", file, "--name", "copy")
    challenger = pipeline.start("learn", "--name", "copy", "--shadow")
    has_model(pipeline, EXAMPLES, "copy")
    listed = json.loads(pipeline.run("state", "list", "--json").stdout)
    assert [(row["name"], row["stream"]) for row in listed] == [("copy", "s"), ("learner", "s")]

    assert "pass --replace" in one_line_error(
        pipeline.run("state", "import", "s", file, check=False)
    )
    large, before_import = create_learner("iblds"), time_between_records()
    large.test_then_train(
        [{f"f{n}": n * row_number for n in range(300)} for row_number in range(600)], [0] * 600
    )
    file.write_bytes(large.to_bytes())
    pipeline.run("state", "import", "s", file, "--replace")
    assert pipeline.models()["s"] == large.to_bytes()
    assert len(large.to_bytes()) > 1_500_000
    for refused, cause in (
        (
            ("rollback", "s", "--skip", f"{after_export}..{before_import}"),
            "learner: the model was imported",
        ),
        (("resume", "--name", "cpy"), "no learner has run under --name cpy"),
        (("reset", "--all", "--name", "relay"), "another --prefix"),
    ):
        assert cause in one_line_error(pipeline.run("state", *refused, check=False))

    metrics.reaches("examples_total", 1_000, "s")
    assert challenger.stop() == 0
    assert "`iblds learn --name copy --shadow`" in pipeline.run("status", check=False).stdout
    for name in ("learner", "copy"):  # one is running, and one is not
        pipeline.run("state", "reset", "s", "--name", name)
        assert pipeline.models(name) == {}
    eventually(lambda: "s" not in scrape(metrics.port), "the removal of its metrics")
    pipeline.send(history := pipeline.names.history("copy"), "older snapshot", [b"of a customer"])
    pipeline.run("state", "reset", "--all", "--name", "copy")
    assert pipeline.read(history) == []


def test_a_fleet_comes_from_one_file_starts_from_a_template_and_expires(pipeline, tmp_path):
    template, table = tmp_path / "template", tmp_path / "fleet.csv"
    template.write_bytes(trained(EXAMPLES)[0].to_bytes())
    table.write_text("Device,x1,x2,y\n" + "007,0.1,0.2,1\n8,0.3,0.4,0\n" * 3)
    pipeline.start("learn", "--template", template, "--expire-idle", "5s").ready()
    metrics = pipeline.start("metrics").ready()
    with pipeline.client() as client:
        assert client.ask(EXAMPLES[0].x, stream="new").examples == len(EXAMPLES)
        pipeline.run("produce", table, "--stream-field", "device")
        metrics.reaches("examples_total", 3, "007")

        def only_the_asked_one_is_left():
            return client.ask({}, stream="8") and scrape(metrics.port).keys() - {""} == {"8"}

        eventually(only_the_asked_one_is_left)
        assert client.ask({}, stream="8").examples == len(EXAMPLES) + 3
    eventually(lambda: pipeline.models().keys() == {"8"})
    unfit = pipeline.run("learn", "--learner", "window", "--template", template, check=False)
    assert f"--template {template}: its model is of --learner iblds" in one_line_error(unfit)


def test_a_command_that_did_nothing_fails_and_says_why(pipeline):
    job, names = Job(pipeline), pipeline.names

    def failure(*arguments):
        return one_line_error(pipeline.run(*arguments, check=False))

    assert "nothing was discarded" in failure("state", "reset", "--all", "--name", "typo")
    assert "no learner has run" in failure("state", "reset", "s", "--name", "typo")
    assert pipeline.cluster.describe(names.state("typo")) is None
    fields = "--label", "y", "--stream", "s", "--ignore", "customer"
    learner = pipeline.start("learn", "--learner", "window")
    relay = pipeline.start("relay", *job.topics, *fields)
    events = [{"id": n, "shop": f"S{n}", "customer": f"C{n}"} for n in range(3)]
    pipeline.send(job.events, None, [*events[:2], events[2] | {"coupon": "X"}])
    pipeline.send(job.labels, None, [{"id": 0, "y": True}])
    eventually(lambda: pipeline.models() and len(pipeline.read(names.queries)) == 3)
    assert relay.stop() == 0

    assert "the job ignores that field" in failure("forget", "--where", "customer=C1")
    assert "did you mean 'shop'" in failure("forget", "--where", "shpo=S1", "--id", "0")
    assert "holds a match" in failure("forget", "--where", "shop=S9")
    only_waiting = pipeline.run("forget", "--where", "coupon=X").stderr
    assert "relay: waiting events that match" in only_waiting

    start = time_between_records()
    pipeline.send(names.examples, "other", EXAMPLES[:1], HOME)
    assert "has no record from that time" in failure("state", "rollback", "s", "--to", start)
    assert learner.stop() == 0
    assert "already match" in failure("state", "resume")
