"""Derives a job's problems and their remedies from its status. Nothing here does I/O."""

from collections.abc import Iterator
from typing import Any

import msgspec

from iblds.errors import listed, quoted
from iblds.kafka.topics import LEARNER
from iblds_consumers.control.status.facts import (
    FeatureDrift,
    LabelCounts,
    Problem,
    Quality,
    StageStatus,
)
from iblds_consumers.runtime.settings import ConsumerRole

_MIN_EXAMPLES, _MIN_LOST_LABELS = 500, 5
_MAX_LISTED, _MAX_LOST_SHARE = 5, 0.4
_MIN_RESTARTS = 3


def problems_of(stages: list[StageStatus]) -> list[Problem]:
    problems = [
        Problem(stage.name, *problem) for stage in stages for problem in _stage_problems(stage)
    ]
    champions = [stage for stage in stages if stage.role == "champion"]
    if not champions:
        remedy = "choose one with `iblds promote NAME`"
        problems.append(
            Problem(LEARNER, "no learner is the champion, so queries go unanswered", remedy)
        )
    return problems


def _stage_problems(stage: StageStatus) -> Iterator[tuple[str, str]]:
    """Yields a description and a remedy for each problem of one stage."""
    if stage.workers == 0:
        yield "no worker is running", _how_to_start(stage)
    elif stage.is_stalled:
        age = stage.checkpoint_age_seconds
        last = (
            "there is no checkpoint" if age is None else f"the last checkpoint is {age:,.0f} s old"
        )
        yield f"records are waiting, and {last}", "read the logs of this stage's workers"
    if stage.recent_restarts >= _MIN_RESTARTS:
        yield (
            f"it was killed and restarted {stage.recent_restarts:,} times in the last ten minutes",
            "find out what kills it, which is most often a limit on memory",
        )
    if stage.recent_dead_letters:
        yield (
            f"{stage.recent_dead_letters:,} record(s) were refused in the last ten minutes",
            "`iblds dead-letters` shows them: fix the producer, or raise the limit they name",
        )
    if (labels := stage.labels) and labels.missing:
        accept = "if there really are none, run `iblds accept-silence`"
        yield labels.missing, f"{labels.missing_remedy}; {accept}"
    if labels and (what := _lost_labels(labels)):
        yield (
            what,
            "check that labels carry their event's id, and arrive within the wait limit",
        )
    if stage.role != "champion":
        return
    if stage.one_class_streams:
        yield (
            f"the model of {listed(stage.one_class_streams, _MAX_LISTED)} knows one class only",
            "if the others are never labelled, give `iblds relay` a --default-label",
        )
    if stage.unconfirmed_streams:
        yield (
            f"the events of {listed(stage.unconfirmed_streams, _MAX_LISTED)} with the highest "
            "scores have stopped getting labels: a likely cause is that they are being blocked",
            "if they are, restart the job with --blocking, or it learns them as negatives",
        )
    if stage.quality and (stage.examples or 0) >= _MIN_EXAMPLES and _is_poor(stage.quality):
        yield (
            f"its recent {stage.quality.measure} is worse than a baseline that uses no features",
            "undo wrong labels with `iblds state rollback`, or try hybrid as a challenger",
        )
    if stage.drifting:
        yield (
            "query features have drifted: "
            f"{', '.join(map(_describe_drift, stage.drifting[:_MAX_LISTED]))}",
            "check the queries' producer; after an intended change, this clears within two days",
        )


def _lost_labels(labels: LabelCounts) -> str | None:
    lost, count = labels.lost, labels.lost + labels.joined
    if labels.recent is not None:
        lost, count = labels.recently_lost, labels.recent
    if lost < max(_MIN_LOST_LABELS, _MAX_LOST_SHARE * count):
        return None
    return f"{min(lost, count):,} of the last {count:,} labels were lost"


def _how_to_start(stage: StageStatus) -> str:
    if stage.role not in ("champion", "shadow"):
        return f"start `iblds {stage.role}`"
    is_shadow = stage.role == "shadow"
    options = (f" --name {stage.name}" + " --shadow" * is_shadow) * (stage.name != LEARNER)
    retire = f", or retire it with {ConsumerRole(stage.name, '').command('reset --all')}"
    start = f"start `iblds learn{options}`" + retire * is_shadow
    if stage.checkpoint_age_seconds is None:
        return f"a worker that has just started is still compiling: wait a minute; else {start}"
    return start


def _is_poor(quality: Quality) -> bool:
    """Whether the learner is worse than its baseline.

    Accuracy and MAE get a margin, because a short window is noisy.
    """
    if quality.measure == "accuracy":
        return quality.value < quality.baseline - 0.1
    if quality.measure == "MAE":
        return quality.value > 1.25 * quality.baseline
    return quality.value < quality.baseline


def _describe_drift(drift: FeatureDrift) -> str:
    if drift.of_missing > drift.of_values:
        how = f"its share of missing values moved by {drift.of_missing:.2f}"
    else:
        how = f"its values moved by {drift.of_values:.2f}"
    return f"{quoted(drift.feature)} in {quoted(drift.stream)} ({how})"


def report_of(stages: list[StageStatus]) -> dict[str, Any]:
    """Returns the stages and their problems, for the JSON output."""
    stages_json = msgspec.to_builtins(stages)
    for stage_json, stage in zip(stages_json, stages, strict=True):
        if comparison := stage.against_champion:
            stage_json["against_champion"] = comparison._asdict() | {"verdict": comparison.verdict}
    return {"stages": stages_json, "problems": problems_of(stages)}
