"""Looks in an evaluation's figures for signs of a wrong option."""

from collections.abc import Iterator

from iblds.errors import quoted
from iblds.evaluation.runs import Summary
from iblds.job.definition import Job
from iblds.notes import Note

_MAX_USUAL_CLASSES = 20


def check_result(job: Job, classes: list[object], summaries: list[Summary]) -> Iterator[str]:
    """Yields each problem, with the option to change."""
    if len(classes) > _MAX_USUAL_CLASSES and all(type(label) is int for label in classes):
        yield f"{len(classes)} numbers were taken as classes: for amounts, use --task regression"
    first = summaries[0]
    if count := first.get("valueless_events"):
        field = quoted(job.decision.value)
        yield f"{count:,} events have no positive number in {field}, so their value counts as 0"
    if any(part.get("true_positives") == 0 < part["false_negatives"] for part in summaries):
        advice = "no positive event was flagged: " + (
            "choose a lower --cost, or a larger --budget"
            if job.decision.budget or job.decision.cost is not None
            else "a rare class needs a low --threshold, such as 0.1"
        )
        # For a job with no rule, the report proposes a threshold itself.
        yield advice if job.decision.has_rule else Note.of("", full=advice)
    yield from (f"the labels are incomplete: {gap}" for gap in first.get("label_gaps", ()))
    is_unscored = "events" in first and not first.get("examples") and not first["label_gaps"]
    if is_unscored and job.labels.policy.waits_to_the_end:
        yield (
            f"no answer could be scored: each event is learned after {job.labels.after}, so the "
            "data must cover more than twice that. Give a shorter --after, or a longer history"
        )
    elif is_unscored:
        yield (
            "no answer could be scored: no event came after a label had been learned, and had "
            "its own by the end of the data. Check --after, and that labels name their events"
        )
    if first.get("labels") and first["unmatched_labels"] > first["labels"] / 2:
        yield "most labels match no event: check that --id and --label-id hold the same id"
    if first.get("labels") and first["late_labels"] > first["labels"] / 2:
        yield "most labels came after their event's wait, and were not learned: raise --after"
