"""Runs the demo's fraud job as a user would: from a job file, on an events and a labels topic."""

from pathlib import Path

from iblds.kafka.cluster import Cluster
from iblds.kafka.topics import READER, ensure_topic
from iblds.sources.synthetic.payments import Payments
from iblds.wire.messages import Answer, decode
from iblds_cli.brokers.apache import free_port
from iblds_cli.children import ChildProcesses

STREAM = "payments"
# Only 1% of payments are fraud, so this stream needs a higher rate to show recall within seconds.
RATE_MULTIPLIER, LABEL_SECONDS = 5, 2
_SEED, _DRIFT_SPEED, _LABEL_WAIT = 0, 2, f"{LABEL_SECONDS}s"
_MAX_ANSWERS_AT_ONCE = 10_000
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
entities = ["terminal"]
metrics_port = {relay}

[learn]
learner = "hybrid"
metrics_port = {learner}

[metrics]
metrics_port = {metrics}
"""


class PaymentsJob:
    """Runs the fraud job and its producer as child processes, and reads the job's answers."""

    def __init__(self, cluster: Cluster, children: ChildProcesses) -> None:
        self._cluster, self._children = cluster, children
        self._prefix = f"{cluster.settings.prefix}-fraud"
        self._events, self._labels = f"{self._prefix}-payments", f"{self._prefix}-chargebacks"
        self.ports = {stage: free_port() for stage in ("relay", "learner", "metrics")}
        self._answers = cluster.reconnecting_consumer(
            cluster.settings.group(READER), {"auto.offset.reset": "earliest"}
        )
        self.simulation = Payments(_SEED, _DRIFT_SPEED)
        """Gives the same payments as the producer."""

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
            *("--rate", rate * RATE_MULTIPLIER, "--drift-speed", _DRIFT_SPEED, "--seed", _SEED),
        )
        self._answers.start(f"{self._prefix}.answers", 0, 0)

    def new_answers(self) -> list[Answer]:
        records = self._answers.read(_MAX_ANSWERS_AT_ONCE)
        return [decode(record.value() or b"", Answer) for record in records if not record.error()]

    def close(self) -> None:
        self._answers.close()
