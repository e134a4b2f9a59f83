"""The partitions that a worker has been given: those being restored, and those at work."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from iblds_consumers.contract import Processor
from iblds_consumers.runtime.recovery import Recovered, Recovery
from iblds_consumers.runtime.task import Task

log = logging.getLogger(__name__)


class Assignment:
    def __init__(self, recovery: Recovery) -> None:
        self._recovery = recovery
        self.tasks: dict[int, Task[Processor]] = {}
        self._restoring: dict[int, tuple[Future[Recovered | None], threading.Event]] = {}
        self._restorers = ThreadPoolExecutor(8)

    @property
    def is_restoring(self) -> bool:
        return bool(self._restoring)

    def stream_count(self) -> int:
        return sum(len(task.streams) for task in self.tasks.values())

    def streams(self) -> dict[str, Any]:
        """Those that have caught up, whose counters cannot have fallen. For any thread."""
        tasks = [task for task in list(self.tasks.values()) if task.position >= task.backlog_end]
        return {name: held for task in tasks for name, held in task.streams.copy().items()}

    def restore(self, partitions: list[int]) -> None:
        for partition in partitions:
            cancelled = threading.Event()
            future = self._restorers.submit(self._recovery.recover, partition, cancelled)
            self._restoring[partition] = future, cancelled

    def take_restored(self) -> Iterator[Recovered]:
        """Puts to work what has been restored since the last call."""
        for partition in [at for at, (future, _) in self._restoring.items() if future.done()]:
            if recovered := self._restoring.pop(partition)[0].result():
                task = self.tasks[partition] = recovered.task
                yield recovered
                facts = {"streams": len(task.streams), "offset": task.position}
                log.info("partition restored", extra={"partition": partition, **facts})

    def drop(self, partition: int) -> bool:
        """Returns whether the partition was at work."""
        if restoring := self._restoring.pop(partition, None):
            restoring[1].set()
        if task := self.tasks.pop(partition, None):
            log.info("partition given up", extra={"partition": partition, "saved": task.is_saved})
        return task is not None

    def close(self) -> None:
        for partition in [*self.tasks, *self._restoring]:
            self.drop(partition)
        self._restorers.shutdown(wait=False, cancel_futures=True)
