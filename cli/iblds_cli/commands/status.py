"""`iblds status` reports the status and the problems of each stage."""

import sys
from collections.abc import Iterator

import click
import msgspec

from iblds.errors import printable
from iblds.evaluation.reports.tables import format_cell
from iblds.evaluation.reports.terminal import print_table, text_table
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import RELAY
from iblds.metrics.comparison import MIN_EXAMPLES
from iblds_cli.command import Command
from iblds_cli.control import format_comparison
from iblds_cli.options import options_from, with_json
from iblds_cli.running import connect
from iblds_consumers.control.status.facts import PositiveCounts, StageStatus
from iblds_consumers.control.status.gathering import read_status
from iblds_consumers.control.status.problems import problems_of, report_of

_HEADINGS = ("stage", "role", "workers", "lag", "checkpoint", "streams", "examples")
_OUTCOMES = {
    "labelled": "learned with a label",
    "default": "learned with the default label",
    "waiting": "waiting",
    "expired": "with no label in time",
    "incomplete": "left out for a gap in the labels",
    "ambiguous": "left out, as their label fits another stream too",
    "refused_label": "left out, as their label was refused",
    "blocked": "left out, as they were blocked",
    "repeated": "repeating an id",
    "erased": "erased",
}


@click.command(cls=Command, example="iblds status job.toml")
@with_json
@options_from(KafkaSettings, "kafka")
def status(as_json: bool, kafka: KafkaSettings) -> None:
    """Show the status of each stage, and any problems. The exit code is 1 if there is a problem.

    It reads the checkpoints in Kafka, so it also works when no worker is running.
    """
    stages = read_status(connect(kafka))
    problems = problems_of(stages)
    if as_json:
        click.echo(msgspec.json.encode(report_of(stages)))
    else:
        print_table(text_table(_HEADINGS, map(_row, stages), left=2))
        lines = [f"{stage.name}: {line}" for stage in stages for line in _details(stage)]
        problem_lines = [
            line
            for problem in problems
            for line in (f"! {problem.stage}: {problem.what}", f"  {problem.remedy}")
        ]
        for line in ("", *lines, *[""] * bool(lines), *(problem_lines or ["Nothing is wrong."])):
            click.echo(printable(line))
    sys.exit(1 if problems else 0)


def _row(stage: StageStatus) -> list[object]:
    age = stage.checkpoint_age_seconds
    ago = None if age is None else f"{age:,.0f} s ago"
    return [stage.name, stage.role, stage.workers, stage.lag, ago, stage.streams, stage.examples]


def _details(stage: StageStatus) -> Iterator[str]:
    if stage.is_learning_history:
        yield "still learning the job's history. Until that ends, a new model answers null"
    if quality := stage.quality:
        yield (
            f"recent {quality.measure} {format_cell(quality.value)} "
            f"({'answers before their labels' if quality.is_served else 'test-then-train'}), "
            f"against {format_cell(quality.baseline)} for a baseline that uses no features"
        )
    elif stage.is_quality_pending:
        yield "no figure of quality yet: too few of the model's answers have got their label"
    if (positives := stage.positives) and positives.found + positives.missed:
        yield _positives(positives)
    elif stage.is_censored:
        yield "flagged events are blocked, so precision and recall are unknown: see --explore"
    if stage.against_champion:
        yield format_comparison(stage.against_champion)
    elif stage.role == "shadow":
        yield f"shares fewer than {MIN_EXAMPLES} recent scored answers with the champion"
    if (labels := stage.labels) and stage.role == RELAY:
        counts = labels.events | {"waiting": labels.waiting}
        parts = (f"{counts[key]:,} {text}" for key, text in _OUTCOMES.items() if counts.get(key))
        yield f"{sum(counts.values()):,} events: {', '.join(parts) or 'none yet'}"
        yield f"{labels.joined:,} labels were joined, and {labels.lost:,} late or unmatched"
    elif labels:
        yield (
            f"{labels.joined:,} answers were joined with a label, {labels.waiting:,} are waiting, "
            f"{labels.lost:,} labels were lost"
        )
    if stage.recent_restarts:
        yield f"restarted {stage.recent_restarts:,} time(s) in the last ten minutes"
    for reason, count in stage.dead_letters.items():
        yield f"{count:,} dead letter{'s' * (count != 1)}: {reason}"


def _positives(positives: PositiveCounts) -> str:
    found, missed, false_alarms = positives.found, positives.missed, positives.false_alarms
    line = f"{found:,} of {found + missed:,} positives found, {false_alarms:,} false alarms"
    if positives.is_weighted:
        precision, recall = map(format_cell, (positives.precision, positives.recall))
        line = f"recent precision {precision} and recall {recall}, by the events' weights"
    return line + "; more flags would find more" * ((positives.recall or 0) < 0.5)
