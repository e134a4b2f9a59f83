"""What the tests of the operator's commands share."""

import json
import time

from confluent_kafka import murmur2

from harness.processes import eventually
from iblds.core.times import now
from iblds_cli.times import format_time
from tests.support import examples_of, trained

EXAMPLES = examples_of("sine2", 1_900)
HOME = murmur2(b"s", 2)  # the partition of the stream `s`


def status(pipeline):
    done = pipeline.run("status", "--json", check=False)
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["problems"])
    return {stage["name"]: stage for stage in report["stages"]}, [
        problem["what"] for problem in report["problems"]
    ]


def has_model(pipeline, examples, name="learner"):
    expected = trained(examples)[0].to_bytes()
    return eventually(lambda: pipeline.models(name).get("s") == expected, "the offline model")


def time_between_records():
    """Returns a time that lies strictly between the timestamps of earlier and later records."""
    time.sleep(0.005)
    moment = now()
    time.sleep(0.005)
    return format_time(moment)
