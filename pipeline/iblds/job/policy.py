"""The label policy: which label an event is learned with, and when. It does no I/O.

The relay, the backtest and the learner's own join of late labels all decide by this class.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

L = TypeVar("L")
M = TypeVar("M")

TimedLabel = tuple[int, int, L]
"""A label's time in milliseconds, its position in the order of arrival, and the label."""

GapCause = Literal["silence", "no_labels", "late_labels", "lost_records", "expired_answers"]


class Gap(NamedTuple):
    """A span of time in which the labels are incomplete, so that no default label is given."""

    cause: GapCause
    start_ms: int
    noticed_ms: int
    """No wait ends from this time until `resumed_ms`."""
    resumed_ms: int | None = None
    """None while the labels are still missing."""
    left_out: tuple[int, int] | None = None
    """The first and last time of the events that are not learned, whatever their label."""


@dataclass(frozen=True, slots=True)
class LabelPolicy(Generic[L]):
    """How long an event waits for its label, and the default label it gets if none arrives."""

    wait_ms: int
    default: L | None = None
    """The label of an event that gets none in time. Without one, such an event is dropped."""
    gaps: Sequence[Gap] = ()
    """The gaps that delay waits must be in the order of time."""
    is_blocking: bool = False
    """Whether an answer may block its event, which is then not learned before its answer."""

    def with_labels_as(self, encode: Callable[[L], M]) -> "LabelPolicy[M]":
        """Returns the same policy for a join that keeps its labels in another form."""
        default = None if self.default is None else encode(self.default)
        return LabelPolicy(self.wait_ms, default, self.gaps, self.is_blocking)

    def is_in_time(self, event_ms: int, label_ms: int) -> bool:
        """Tells whether a label counts. A label that is dated before its event does.

        A wait that would end in an outage of the labels lasts until the outage is over.
        """
        if label_ms <= (end_ms := event_ms + self.wait_ms):
            return True
        return any(
            gap.noticed_ms <= end_ms and (gap.resumed_ms is None or label_ms <= gap.resumed_ms)
            for gap in self.gaps
            if gap.cause == "silence"
        )

    def end_of_wait(self, event_ms: int) -> int | None:
        """Returns when an event's wait ends, or None if it lasts until the labels are back."""
        end_ms = event_ms + self.wait_ms
        for gap in self.gaps:
            if gap.noticed_ms <= end_ms:
                if gap.resumed_ms is None:
                    return None
                end_ms = max(end_ms, gap.resumed_ms)
        return end_ms

    def is_left_out(self, event_ms: int) -> bool:
        """Tells whether the event's label may have been lost in a gap that is known in time."""
        return any(
            gap.left_out[0] <= event_ms <= gap.left_out[1]
            for gap in self.gaps
            if gap.left_out and gap.noticed_ms <= event_ms + self.wait_ms
        )

    def incomplete_until(self, now_ms: int) -> int | None:
        """Returns the time up to which a gap may have kept labels from being reported early."""
        ends = (gap.resumed_ms or now_ms for gap in self.gaps if gap.noticed_ms <= now_ms)
        return max((min(end_ms, now_ms) for end_ms in ends), default=None)

    @property
    def waits_to_the_end(self) -> bool:
        """Whether an event is learned only when its wait ends, even if its label came earlier.

        With a default label, learning each label on arrival would show the model the positives
        long before the negatives of the same day.
        """
        return self.default is not None

    def resolve(self, event_ms: int, labels: Sequence[TimedLabel[L]]) -> tuple[L, int] | None:
        """Returns the event's label and the time at which it is learned, or None if it never is.

        `labels` are the event's labels that came in time. With a default label the latest one
        counts, and otherwise the first.
        """
        if self.default is not None:
            return max(labels)[2] if labels else self.default, event_ms + self.wait_ms
        if not labels:
            return None
        label_ms, _, label = min(labels)
        return label, max(label_ms, event_ms)


def label_time(event_ms: int, event_timestamp: int, label_ms: int, label_timestamp: int) -> int:
    """Returns a label's time by the clock of its event.

    A label with no time of its own has its record's timestamp. Its delay is then measured from the
    timestamp of the event's record, so that both times come from one clock.
    """
    return event_ms + label_timestamp - event_timestamp if label_ms == label_timestamp else label_ms
