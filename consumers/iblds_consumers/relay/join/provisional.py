"""Writes the provisional examples of the events that still wait, for models that learn early."""

from collections.abc import Sequence

from iblds.job.policy import LabelPolicy, TimedLabel
from iblds.wire.envelopes import PROVISIONAL_PREFIX

# In a replay, an event with no time field gets today's timestamp. If that is this far ahead of the
# other events, the event gets no provisional example.
_MAX_LEAD_MS = 1_800_000


class ProvisionalEncoder:
    """Encodes the provisional examples of one step. `clock_ms` is the events' time at that step."""

    def __init__(self, policy: LabelPolicy[bytes], clock_ms: int) -> None:
        self._policy, self._clock_ms = policy, clock_ms
        self._default = policy.default or b""

    def is_off_the_clock(self, event_ms: int, timestamp: int) -> bool:
        """Tells whether the event's time would move a model's clock far past the other events."""
        return event_ms == timestamp and event_ms > self._clock_ms + _MAX_LEAD_MS

    def first(self, query: bytes, event_ms: int) -> bytes:
        return self._encode(query, b'"y":%b,"time_ms":%d' % (self._default, event_ms), event_ms)

    def report(self, query: bytes, event_ms: int, label: bytes, label_ms: int) -> bytes:
        """Encodes a label that came during the wait.

        Its time is capped at the events' clock, because a model's clock follows its newest label.
        """
        label_ms = max(min(label_ms, self._clock_ms), event_ms)
        fields = b'"y":%b,"time_ms":%d,"labelled_ms":%d' % (label, event_ms, label_ms)
        return self._encode(query, fields, label_ms)

    def _encode(self, query: bytes, fields: bytes, now_ms: int) -> bytes:
        if self._policy.gaps and (until_ms := self._policy.incomplete_until(now_ms)) is not None:
            fields += b',"incomplete_until_ms":%d' % until_ms
        return b"%b%b,%b}}" % (PROVISIONAL_PREFIX, query[1:-1], fields)


def changed_label(
    labels: Sequence[TimedLabel[bytes]], default: bytes | None, first_new: int
) -> TimedLabel[bytes] | None:
    """Returns the label that counts, if the entries from `first_new` on have changed it.

    A change back to the default is left to the final example.
    """
    if not labels or (latest := max(labels)[2]) == default:
        return None
    if (earlier := [label for label in labels if label[1] < first_new]) and (
        max(earlier)[2] == latest
    ):
        return None
    return min(label for label in labels if label[2] == latest and label[1] >= first_new)
