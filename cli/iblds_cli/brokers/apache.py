"""Runs a node of Apache Kafka as a child process."""

import base64
import ctypes
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from iblds.errors import ClusterError
from iblds_cli.brokers.artifacts import class_path, java

_START_SECONDS = 120
_STOP_SECONDS = 60
_READY_LOG_LINE = "Kafka Server started"
_JAVA_OPTIONS = ("-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dlog4j2.level=INFO")
_recent_ports: deque[int] = deque(maxlen=256)
_SINGLE_NODE_SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "4",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "4",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    # Loopback has no network delay, so timeouts and intervals can be short.
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "group.consumer.min.session.timeout.ms": "6000",
    "group.consumer.session.timeout.ms": "6000",
    "group.consumer.min.heartbeat.interval.ms": "500",
    "group.consumer.heartbeat.interval.ms": "500",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "300",
    "log.cleaner.backoff.ms": "1000",
}


class ClusterMembership(NamedTuple):
    """A node's id, and the cluster and controller quorum that the node belongs to."""

    node: int
    cluster_id: str
    controller_ports: Mapping[int, int]
    """The controller port of each node, by node id."""


class LocalKafka:
    """One Kafka node on loopback. Without a `membership`, the node is a cluster by itself."""

    def __init__(
        self,
        folder: Path,
        port: int,
        settings: Mapping[str, str] | None = None,
        *,
        membership: ClusterMembership | None = None,
        announce: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.address = f"127.0.0.1:{port}"
        self._folder, self._port, self._settings = folder.resolve(), port, settings or {}
        self._java = [java(), *_JAVA_OPTIONS, "-cp", class_path(announce)]
        self._membership = membership
        self._log = self._folder / "kafka.log"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        """Starts the node and waits until clients can connect."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        """Starts the node without waiting for it. The first start formats the data folder."""
        if not is_free(self._port):
            raise ClusterError(f"port {self._port} is in use: choose another --port")
        membership = self._membership or ClusterMembership(1, new_cluster_id(), {1: free_port()})
        properties = self._write_properties(membership)
        if not (self._folder / "data" / "meta.properties").exists():
            formatting = self._launch(
                "kafka.tools.StorageTool", "format", "-t", membership.cluster_id, "-c", properties
            )
            if formatting.wait():
                raise ClusterError(f"Kafka could not format {self._folder}: {self.last_error()}")
        self._process = self._launch("kafka.Kafka", properties)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while _READY_LOG_LINE not in self._log.read_text(errors="replace"):
            if not self.is_running or time.monotonic() > deadline:
                self.kill()
                raise ClusterError(f"Kafka did not start: {self.last_error()}")
            time.sleep(0.1)

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def send_signal(self, number: int) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def last_error(self) -> str:
        """Returns the last line of Kafka's log that names an exception, or else its last line."""
        text = self._log.read_text(errors="replace")
        lines = [line for line in text.splitlines() if line[:1].strip()]
        exceptions = [line for line in lines if "Exception" in line]
        return "".join((exceptions or lines)[-1:])[:300]

    def _write_properties(self, membership: ClusterMembership) -> str:
        controller = f"127.0.0.1:{membership.controller_ports[membership.node]}"
        voters = (f"{node}@127.0.0.1:{port}" for node, port in membership.controller_ports.items())
        settings = _SINGLE_NODE_SETTINGS | {
            "listeners": f"PLAINTEXT://{self.address}",
            "node.id": str(membership.node),
            "controller.quorum.voters": ",".join(voters),
            "log.dirs": (self._folder / "data").as_posix(),
            **self._settings,
        }
        settings["listeners"] += f",CONTROLLER://{controller}"
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / "server.properties"
        text = "".join(f"{name}={value}\n" for name, value in settings.items())
        # Java reads such files as Latin-1, with \u escapes for the rest.
        path.write_bytes(text.encode("latin-1", "backslashreplace"))
        return str(path)

    def _launch(self, *arguments: str) -> subprocess.Popen[bytes]:
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [*self._java, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_parent_death_hook(),
            )


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(b"k" + uuid.uuid4().bytes[1:]).decode()[:22]


def free_port() -> int:
    """Returns a port that no recent call has returned, since its caller may not listen yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = int(listener.getsockname()[1])
        if port not in _recent_ports:
            _recent_ports.append(port)
            return port


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def _parent_death_hook() -> Callable[[], object] | None:
    """Returns a `preexec_fn` that stops the broker even if its parent is killed (Linux only)."""
    if sys.platform != "linux":
        return None
    prctl, set_parent_death_signal = ctypes.CDLL(None).prctl, 1
    return lambda: prctl(set_parent_death_signal, signal.SIGTERM)
