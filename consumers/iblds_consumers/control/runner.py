"""Runs a worker's commands from its polling loop."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from iblds.kafka.retries import Attempt
from iblds_consumers.contract import Processor
from iblds_consumers.control.executor import CommandExecutor
from iblds_consumers.control.steps import Steps
from iblds_consumers.runtime.scheduler import Scheduler
from iblds_consumers.runtime.tasks.task import Task

log = logging.getLogger(__name__)


class CommandRunner:
    """Advances the commands in progress. A partition learns nothing until its command ends."""

    def __init__(
        self,
        new_executor: Callable[[Task[Processor]], CommandExecutor],
        scheduler: Scheduler,
    ) -> None:
        self._new_executor, self._scheduler = new_executor, scheduler
        self._running: dict[Task[Processor], Steps[None]] = {}

    def __bool__(self) -> bool:
        """Whether any command is in progress."""
        return bool(self._running)

    def begin(self, task: Task[Processor]) -> None:
        self._running[task] = self._steps(task)

    def cancel(self, partition: int) -> None:
        """Abandons the command of a partition that this worker no longer owns."""
        self._running = {
            task: steps
            for task, steps in self._running.items()
            if task.partition_id.partition != partition
        }

    def advance(self) -> Iterator[Task[Processor]]:
        """Runs each command for a short time, and yields the tasks whose command has ended.

        After a retriable Kafka error, a command starts again from its first step.
        """
        for task, steps in list(self._running.items()):
            has_ended = False
            with Attempt("command delayed", **_log_fields(task)) as attempt:
                has_ended = self._scheduler.advance(steps)
            if attempt.failure is not None:
                self.begin(task)
            elif has_ended:
                del self._running[task]
                yield task

    def _steps(self, task: Task[Processor]) -> Steps[None]:
        if receipt := (yield from self._new_executor(task).steps()):
            level = logging.WARNING if receipt.problem else logging.INFO
            log.log(level, "command carried out", extra=receipt._asdict() | _log_fields(task))
        task.finish_command(receipt)


def _log_fields(task: Task[Processor]) -> dict[str, Any]:
    return {"partition": task.partition_id.partition, "offset": task.position}
