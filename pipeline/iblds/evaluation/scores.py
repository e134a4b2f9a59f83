"""What a learner reports on a run of examples. It is also the message on the scores topic."""

from bisect import bisect_right
from typing import Annotated, Literal

import msgspec

from iblds.core.values import Label

CheckKind = Literal["absolute", "served", "concept_drift", "model_drift"]


class Check(msgspec.Struct, array_like=True, gc=False):
    """A measurement beside the stream's own: `hits` out of `trials`."""

    position: int
    kind: CheckKind
    hits: Annotated[float, msgspec.Meta(ge=0, le=2**31)]
    trials: Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class Scores(msgspec.Struct):
    last_position: int
    positions: list[int]
    """Ascending. On Kafka these are offsets, by which a replay is recognised."""
    y: list[Label]
    predicted: list[Label | None]
    checks: list[Check]
    totals: dict[str, int]
    """The model's own counts, as of `last_position`."""

    def __post_init__(self) -> None:
        if not len(self.positions) == len(self.y) == len(self.predicted):
            raise ValueError("positions, y and predicted differ in length")

    def split(self, position: int) -> tuple["Scores", "Scores"]:
        """The part up to and including a position, and the rest."""
        cut = bisect_right(self.positions, position)

        def part(rows: slice, checks: list[Check], last: int, totals: dict[str, int]) -> "Scores":
            columns = self.positions[rows], self.y[rows], self.predicted[rows]
            return Scores(last, *columns, checks, totals)

        early = [check for check in self.checks if check.position <= position]
        late = [check for check in self.checks if check.position > position]
        return (
            part(slice(cut), early, position, {}),
            part(slice(cut, None), late, self.last_position, self.totals),
        )


class ScoresMessage(msgspec.Struct):
    learner: str
    topic_id: str
    partition: int
    """With `topic_id`, the log whose offsets the positions are."""
    scores: Scores
