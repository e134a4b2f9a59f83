"""Decides whether a worker accepts a new stream."""

from collections.abc import Callable

from iblds_consumers.contract import Processor
from iblds_consumers.runtime.tasks.claims import StreamClaims
from iblds_consumers.runtime.tasks.task import Task
from iblds_consumers.runtime.telemetry.metrics import Telemetry


class StreamAdmission:
    """Enforces --max-streams, and refuses a stream that another partition has claimed."""

    def __init__(
        self,
        max_streams: int,
        stream_count: Callable[[], int],
        claims: StreamClaims | None,
        telemetry: Telemetry,
    ) -> None:
        self._max_streams, self._stream_count = max_streams, stream_count
        self._claims, self._telemetry = claims, telemetry

    def refusal(self, task: Task[Processor], stream: str) -> str | None:
        """Returns the reason to refuse a new stream, or None to accept it."""
        if self._stream_count() >= self._max_streams:
            return f"a new stream is past max_streams ({self._max_streams})"
        if self._claims and self._claims.partition_of(stream) != task.partition_id.partition:
            self._telemetry.misplaced.inc()
            return (
                "the stream's model is on another partition: give all its records one key and one "
                "partitioner, or read the topic with `iblds relay`, which takes any"
            )
        return None
