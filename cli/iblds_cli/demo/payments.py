"""Runs the demo's fraud job as a user would: from a job file, on an events and a labels topic."""

from pathlib import Path

from iblds.kafka.cluster import Cluster
from iblds.kafka.topics import ensure_topic
from iblds.sources.synthetic.payments import PAYMENTS_PER_FRAUD_PATTERN
from iblds_cli.brokers.apache import free_port
from iblds_cli.children import ChildProcesses

STREAM = "payments"
# Only 1% of payments are fraud, so this stream needs a higher rate to show recall within seconds.
_RATE_MULTIPLIER = 5
_DRIFT_SPEED, _LABEL_WAIT = 3, "2s"
_PATTERN_LENGTH = PAYMENTS_PER_FRAUD_PATTERN // _DRIFT_SPEED
CAPTION = f"1% fraud, labels {_LABEL_WAIT} late, a new kind every {_PATTERN_LENGTH:,}"
_JOB_TEMPLATE = """
time = "time"
numeric = ["amount"]
positive = "true"
threshold = 0.2
blocking = false

[relay]
events_topic = "{events}"
labels_topic = "{labels}"
stream = "payments"
id = "transaction_id"
label_on_arrival = true
default_label = false
after = "{wait}"
metrics_port = {relay}

[learn]
learner = "hybrid"
metrics_port = {learner}

[metrics]
metrics_port = {metrics}
"""


class PaymentsJob:
    """Starts the fraud job and the producer of its simulated payments as child processes."""

    def __init__(self, cluster: Cluster, children: ChildProcesses) -> None:
        self._cluster, self._children = cluster, children
        self._prefix = f"{cluster.settings.prefix}-fraud"
        self._events, self._labels = f"{self._prefix}-payments", f"{self._prefix}-chargebacks"
        self.ports = {stage: free_port() for stage in ("relay", "learner", "metrics")}

    def start(self, folder: Path) -> None:
        for topic in (self._events, self._labels):
            ensure_topic(self._cluster, topic, 2)
        job = folder / "job.toml"
        job.write_text(
            _JOB_TEMPLATE.format(
                events=self._events, labels=self._labels, wait=_LABEL_WAIT, **self.ports
            )
        )
        self._children.start(
            "payments job", "run", job, "--prefix", self._prefix, "--partitions", 1
        )

    def start_producer(self, rate: float) -> None:
        self._children.start(
            "producer of payments",
            *("produce", "payments", "--history", 0, "--chargebacks-within", _LABEL_WAIT),
            *("--events-topic", self._events, "--labels-topic", self._labels),
            *("--rate", rate * _RATE_MULTIPLIER, "--drift-speed", _DRIFT_SPEED),
        )
