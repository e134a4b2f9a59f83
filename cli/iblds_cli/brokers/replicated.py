"""Several nodes of Apache Kafka on loopback, each of them a broker and a controller."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from iblds_cli.brokers.apache import LocalKafka, Seat, free_port, new_cluster_id

_REPLICATED_TOPICS = ("offsets.topic", "transaction.state.log", "share.coordinator.state.topic")


class LocalCluster:
    def __init__(
        self,
        folder: Path,
        ports: Sequence[int],
        settings_of: Callable[[int], dict[str, str]] = lambda port: {},
        *,
        announce: Callable[[str], None] = lambda message: None,
    ) -> None:
        numbers = range(1, len(ports) + 1)
        controller_ports = {node: free_port() for node in numbers}
        cluster_id = _cluster_id(folder)
        self.nodes = {
            node: LocalKafka(
                folder / f"node-{node}",
                port,
                _replication(len(ports)) | settings_of(port),
                seat=Seat(node, cluster_id, controller_ports),
                announce=announce,
            )
            for node, port in zip(numbers, ports, strict=True)
        }
        self.address = ",".join(node.address for node in self.nodes.values())

    def __enter__(self) -> Self:
        try:
            for node in self.nodes.values():  # none is ready before most of them run
                node.launch()
            for node in self.nodes.values():
                node.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        """A clean stop needs a quorum, which the last node never has. Logs recover at the start."""
        for node in self.nodes.values():
            node.kill()


def nodes_in(folder: Path) -> int:
    """How many nodes have kept their data here."""
    return len(list(folder.glob("node-*"))) or int((folder / "data").exists())


def _cluster_id(folder: Path) -> str:
    file = folder / "cluster-id"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(new_cluster_id())
    return file.read_text()


def _replication(nodes: int) -> dict[str, str]:
    copies = min(nodes, 3)
    in_sync = str(max(copies - 1, 1))
    factors = [f"{topic}.replication.factor" for topic in ("default", *_REPLICATED_TOPICS)]
    minima = ["min.insync.replicas", *(f"{topic}.min.isr" for topic in _REPLICATED_TOPICS[1:])]
    return dict.fromkeys(factors, str(copies)) | dict.fromkeys(minima, in_sync)
