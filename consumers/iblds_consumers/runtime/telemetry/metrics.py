"""A worker's operational metrics, and whether it is live and ready."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from iblds.metrics.latency import LATENCY_BUCKETS
from iblds_consumers.runtime.telemetry.server import start_server

M = TypeVar("M", Counter, Gauge, Histogram)

# The loop counts as stalled after these seconds plus this many session timeouts. While the
# broker is unreachable, one iteration can block for several request and session timeouts.
_STALLED_SECONDS, _STALLED_SESSION_TIMEOUTS = 60, 6


class Telemetry:
    """Holds a worker's Prometheus metrics, and tracks its liveness and readiness."""

    def __init__(self, consumer: str, session_timeout: float = 10) -> None:
        disable_created_metrics()
        self.registry = CollectorRegistry()
        self.is_ready = False
        self._consumer = consumer
        self._max_stall_seconds = _STALLED_SECONDS + _STALLED_SESSION_TIMEOUTS * session_timeout
        self._last_heartbeat = self._last_checkpoint = time.monotonic()
        ProcessCollector(registry=self.registry)

        self.records = self._metric(Counter, "worker_records", "Input records read.")
        self.dead_letters = self._metric(
            Counter, "dead_letters", "Records sent to the dead-letter queue."
        )
        self.misplaced = self._metric(
            Counter, "misplaced", "Records that arrived on another partition than their stream's."
        )
        self.streams = self._metric(Gauge, "worker_streams", "Streams that this worker holds.")
        self.query_latency = self._metric(
            Histogram,
            "query_latency_seconds",
            "Time from a query's timestamp to its answer.",
            buckets=LATENCY_BUCKETS,
        )
        self.checkpoint_seconds = self._metric(
            Histogram,
            "checkpoint_duration_seconds",
            "Time spent on a checkpoint.",
            buckets=LATENCY_BUCKETS,
        )
        self.checkpoint_bytes = self._metric(Counter, "checkpoint_bytes", "Bytes of state written.")
        self.checkpoint_failures = self._metric(
            Counter, "checkpoint_failures", "Failed checkpoints."
        )
        age = self._metric(Gauge, "checkpoint_age_seconds", "Time since a checkpoint succeeded.")
        age.set_function(lambda: time.monotonic() - self._last_checkpoint)
        self._lag = self._metric_family(
            Gauge, "lag_records", "Input records not yet read.", "partition"
        )
        self._skipped = self._metric_family(
            Counter,
            "passed_over",
            "Records skipped because they hold nothing to learn, such as tombstones and deletes.",
            "kind",
        )
        self._flags = self._metric_family(
            Counter,
            "flags",
            "Events that the champion flagged. With --blocking, each is `blocked` or `explored`.",
            "action",
        )
        self.history_fill = self._metric_family(
            Gauge, "entity_history_fill", "Share of its limit that a table has reached.", "table"
        )
        self._warnings = self._metric_family(
            Counter,
            "warnings",
            "Warnings that a job may be misconfigured. The log has the details.",
            "kind",
        )

    @property
    def is_live(self) -> bool:
        """Whether the polling loop has recorded a heartbeat recently enough."""
        return time.monotonic() - self._last_heartbeat < self._max_stall_seconds

    def record_heartbeat(self) -> None:
        self._last_heartbeat = time.monotonic()

    def keep_waiting(self, stop: threading.Event) -> bool:
        """Records a heartbeat, and returns whether the caller should go on waiting.

        This keeps the worker live during a wait that a restart would not shorten.
        """
        self.record_heartbeat()
        return not stop.is_set()

    def record_checkpoint(self) -> None:
        self._last_checkpoint = time.monotonic()

    def count_skipped(self, kind: str) -> None:
        self._skipped.labels(self._consumer, kind).inc()

    def watch_history(self, table: str, fill: Callable[[], float]) -> None:
        self.history_fill.labels(self._consumer, table).set_function(fill)

    def count_flag(self, action: str) -> None:
        self._flags.labels(self._consumer, action).inc()

    def count_warning(self, kind: str, times: int) -> None:
        self._warnings.labels(self._consumer, kind).inc(times)

    def set_lag(self, partition: object, records: int) -> None:
        self._lag.labels(self._consumer, partition).set(records)

    def forget_partition(self, partition: object) -> None:
        """Removes the lag metric of a partition that this worker no longer owns."""
        self.set_lag(partition, 0)
        self._lag.remove(self._consumer, partition)

    def serve(self, host: str, port: int) -> int:
        """Serves metrics and probes from a thread until the process ends. Returns the port."""
        probes = {
            "/healthz": lambda: self.is_live,
            "/readyz": lambda: self.is_live and self.is_ready,
        }
        return start_server(host, port, self.registry, probes)

    def _metric(self, kind: type[M], name: str, description: str, **options: Any) -> M:
        return self._metric_family(kind, name, description, **options).labels(self._consumer)

    def _metric_family(
        self, kind: type[M], name: str, description: str, *labels: str, **options: Any
    ) -> M:
        label_names = ["consumer", *labels]
        return kind(f"iblds_{name}", description, label_names, registry=self.registry, **options)
