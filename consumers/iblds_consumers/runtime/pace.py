"""Work is cut into stretches, and queries are answered between them."""

import time
from collections.abc import Callable

_STRETCH_SECONDS, _PATIENCE_SECONDS = 0.01, 0.005
# A model from a checkpoint may be of any size, and a new one is small.
_FIRST_OF_RESTORED, _FIRST_OF_NEW = 4, 50
_GROWTH = 16


class Pace:
    """How many of each stream's records make a stretch."""

    def __init__(self) -> None:
        self._stretches: dict[str, int] = {}

    def stretch(self, stream: str, *, is_new: bool) -> int:
        return self._stretches.get(stream) or (_FIRST_OF_NEW if is_new else _FIRST_OF_RESTORED)

    def note(self, stream: str, records: int, seconds: float) -> None:
        fitting = int(records * _STRETCH_SECONDS / max(seconds, 1e-6))
        most = max(records * _GROWTH, self._stretches.get(stream, 0))
        self._stretches[stream] = max(min(fitting, most), 1)


class Interludes:
    """Lets queries in during long work, but not so often that a backlog of them would stop it."""

    def __init__(self, serve: Callable[[], object]) -> None:
        self._serve, self._next = serve, time.monotonic() + _PATIENCE_SECONDS

    def offer(self) -> None:
        if time.monotonic() > self._next:
            self._serve()
            self._next = time.monotonic() + _PATIENCE_SECONDS
