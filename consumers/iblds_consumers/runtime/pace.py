"""How many of a stream's records to take at a stretch. Queries are answered between stretches."""

_STRETCH_SECONDS = 0.01
# A model from a checkpoint may be of any size, and a new one is small.
_FIRST_OF_RESTORED, _FIRST_OF_NEW = 4, 50
_GROWTH = 16


class Pace:
    def __init__(self) -> None:
        self._stretches: dict[str, int] = {}

    def stretch(self, stream: str, *, is_new: bool) -> int:
        return self._stretches.get(stream) or (_FIRST_OF_NEW if is_new else _FIRST_OF_RESTORED)

    def note(self, stream: str, records: int, seconds: float) -> None:
        fitting = int(records * _STRETCH_SECONDS / max(seconds, 1e-6))
        most = max(records * _GROWTH, self._stretches.get(stream, 0))
        self._stretches[stream] = max(min(fitting, most), 1)
