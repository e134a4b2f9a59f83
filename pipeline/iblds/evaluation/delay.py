"""Delays labels by a count of rows: an example is predicted at once, and learned later."""

from collections import deque

from iblds.core.events import Example
from iblds.errors import IbldsError, InvalidInputError
from iblds.learners.batch import Batch


class DelayLine:
    """Simulates late labels: an example is learned only after `delay` more have been predicted."""

    def __init__(self, delay: int) -> None:
        self.delay = delay
        self._unlearned: deque[Example] = deque()

    def add(self, batch: Batch, example: Example) -> None:
        batch.add_test(example.x, example.y, example.id)
        self._unlearned.append(example)
        if len(self._unlearned) > self.delay:
            self._learn_oldest(batch)

    def drain(self, batch: Batch) -> None:
        while self._unlearned:
            self._learn_oldest(batch)

    def _learn_oldest(self, batch: Batch) -> None:
        oldest = self._unlearned.popleft()
        try:
            batch.add_example(oldest, self.delay)
        except InvalidInputError as error:
            # The example has been scored, so it can no longer be skipped as a bad row.
            raise LateFailureError(f"{len(self._unlearned)} examples earlier: {error}") from None


class LateFailureError(IbldsError):
    """An example was accepted, and could not be learned when its label came."""
