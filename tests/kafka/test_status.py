"""Runs `iblds status` against a real broker."""

from harness.processes import eventually
from iblds_consumers.control.restarts import RestartLog
from tests.kafka.control import EXAMPLES, status


def test_status_counts_restarts_and_names_a_stage_that_keeps_being_killed(pipeline):
    restarts = RestartLog(pipeline.cluster)
    for stage in ("learner", "gateway", "gateway", "gateway"):
        restarts.add(stage)
    eventually(lambda: len(pipeline.read(pipeline.names.ledger)) == 4)
    said = pipeline.run("status", check=False).stdout
    assert "learner: restarted 1 time(s)" in said
    assert [line for line in said.splitlines() if "killed" in line or "! gateway" in line] == [
        "! gateway: it was killed and restarted 3 times in the last ten minutes"
    ]


def test_status_tells_what_is_wrong_also_when_all_workers_are_dead(pipeline):
    names = pipeline.names
    workers = [pipeline.start("learn"), metrics := pipeline.start("metrics")]
    pipeline.send(names.examples, "s", EXAMPLES)
    pipeline.send(names.queries, "s", [{"x": example.x} for example in EXAMPLES[:1_000]])
    metrics.reaches("examples_total", len(EXAMPLES), "s")
    eventually(lambda: status(pipeline)[0]["learner"]["examples"] == len(EXAMPLES))
    assert pipeline.run("status").stdout.endswith("Nothing is wrong.\n")

    pipeline.send(names.queries, "s", [{"x": example.x} for example in EXAMPLES[:1_000]])
    pipeline.send(
        names.queries, "s", [{"x": {"x1": example.x["x1"] * 100}} for example in EXAMPLES]
    )
    pipeline.send(names.examples, "s", [{"x": {"x1": f"text {n}"}, "y": 1} for n in range(30)])
    metrics.reaches("drifting_features", 2, "s")
    workers[0].reaches("dead_letters_total", 30)
    assert [worker.stop() for worker in workers] == [0, 0]
    pipeline.send(names.examples, "s", EXAMPLES[:7])
    stages, problems = status(pipeline)
    learner = stages["learner"]
    assert (learner["role"], learner["workers"], learner["lag"]) == ("champion", 0, 7)
    assert learner["quality"]["value"] > 0.8 > learner["quality"]["baseline"]
    assert learner["dead_letters"] == {"feature 'x1' is numeric, but got the text …": 30}
    assert problems.count("no worker is running") == 2
    assert {drift["feature"] for drift in learner["drifting"]} == {"x1", "x2"}
    assert "'x2' in 's' (its share of missing values" in pipeline.run("status", check=False).stdout
    listing = pipeline.run("dead-letters").stdout
    assert (listing.count("(learner)"), "The latest 20 of 30" in listing) == (20, True)
    assert pipeline.run("dead-letters", "--all").stdout.count("(learner)") == 30
