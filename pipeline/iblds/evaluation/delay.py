"""Late labels without Kafka: an example is predicted at once, and learned some rows later."""

from collections import deque

from iblds.core.events import Example
from iblds.errors import IbldsError, InvalidInputError
from iblds.learners.batch import Batch


class DelayLine:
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
            batch.add_example(oldest.x, oldest.y, oldest.id, self.delay)
        except InvalidInputError as error:
            # It has been scored, so it is too late to pass over it as a bad row.
            raise LateFailureError(f"{len(self._unlearned)} examples earlier: {error}") from None


class LateFailureError(IbldsError):
    """An example was accepted, and could not be learned when its label came."""
