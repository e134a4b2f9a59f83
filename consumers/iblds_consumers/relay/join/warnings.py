"""Turns the counts of the joins, and the gaps in the labels, into warnings."""

from collections import Counter
from collections.abc import Iterable, Iterator

from iblds.job.gap_reports import describe, remedy_for
from iblds_consumers.contract import ModelWarning
from iblds_consumers.relay.join.metrics import Counts
from iblds_consumers.relay.join.progress import JoinProgress

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 5, 200


class JoinMonitor:
    """Warns of late, changed or unmatched labels, and of repeated event ids."""

    def __init__(self, *, has_default: bool) -> None:
        self._has_default = has_default
        self._recent: Counter[str] = Counter()

    def warnings(self, added: Counts) -> Iterator[ModelWarning]:
        """Takes the counts that the latest step has added, and yields warnings about them."""
        recent = self._recent
        recent.update(added)
        if late := added.get("late_labels"):
            yield ModelWarning(
                "late_labels",
                f"{late:,} label(s) came after their event's wait, and were not learned: "
                "if that is usual, raise --after",
            )
        if added.get("changed_labels") and not self._has_default:
            yield ModelWarning(
                "changed_labels",
                "an event got a second, different label, and only the first is learned: with "
                "--default-label and --after, the latest label is learned instead",
            )
        if added.get("labels") and _is_majority(recent["unmatched_labels"], recent["labels"]):
            yield ModelWarning(
                "unmatched_labels",
                f"most labels find no event ({recent['unmatched_labels']:,} of the last "
                f"{recent['labels']:,}): check that --id and --label-id hold the same id",
            )
        if added.get("events") and _is_majority(recent["repeated_events"], recent["events"]):
            yield ModelWarning(
                "repeated_events",
                "most events repeat an earlier id, and are not learned: check --id",
            )
        for whole, part in (("labels", "unmatched_labels"), ("events", "repeated_events")):
            if recent[whole] >= _MAX_SAMPLE_SIZE:
                recent[whole] = recent[part] = 0


def gap_warnings(joins: Iterable[JoinProgress]) -> Iterator[ModelWarning]:
    if gap := next(filter(None, (join.missing_labels for join in joins)), None):
        yield ModelWarning("missing_labels", f"{describe(gap)}: {remedy_for(gap)}")


def _is_majority(part: int, whole: int) -> bool:
    return whole >= _MIN_SAMPLE_SIZE and part > whole / 2
