"""Describes a gap in the labels for a log, a status or a report."""

from datetime import timedelta

from iblds.core.times import EPOCH
from iblds.job.policy import Gap

_CAUSES = {
    "silence": "no label matched an event",
    "no_labels": "too few labels matched an event",
    "late_labels": "most labels came after their event's wait",
    "lost_records": "labels were deleted before they were read",
    "expired_answers": "the audit trail no longer tells which events were blocked",
}


def describe(gap: Gap) -> str:
    cause = f"from {_as_text(gap.start_ms)}, " * (gap.start_ms > 0) + _CAUSES[gap.cause]
    if gap.left_out:
        first, last = gap.left_out
        span = f"from {_as_text(first)} " * (gap.start_ms > 0) + f"up to {_as_text(last)}"
        return f"{cause}, so the events {span} are left out"
    return f"{cause}, so no event gets the default label"


def remedy_for(gap: Gap) -> str:
    if gap.cause == "late_labels":
        return "raise --after; note that m is minutes"
    return "check the labels' producer, and that their ids are those of the events"


def _as_text(time_ms: int) -> str:
    return f"{EPOCH + timedelta(milliseconds=max(time_ms, 0)):%Y-%m-%d %H:%M:%S} UTC"
