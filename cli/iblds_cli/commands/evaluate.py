import json
import os
from functools import partial
from pathlib import Path

import click

from iblds.errors import SettingsError
from iblds.evaluation.fleet import Fleet
from iblds.evaluation.goal import Goal
from iblds.evaluation.horizon import Horizon
from iblds.evaluation.offline import evaluate as run_offline
from iblds.evaluation.offline import new_runs, with_rare_class
from iblds.evaluation.positive import Positive
from iblds.learners.facade import Learner
from iblds.learners.preparation import check_can_be_saved
from iblds.learners.registry import create_learner
from iblds.limits import Limits
from iblds.streams.catalogue import open_source
from iblds.streams.options import FileOptions, StreamOptions
from iblds.streams.source import Origin
from iblds.streams.splitting import split, with_stream_field
from iblds.wire.fields import Fields
from iblds_cli.logs import configure_logs
from iblds_cli.model_options import LEARNER_HELP
from iblds_cli.options import STREAM_FIELD_HELP, Command, options_from
from iblds_cli.predictions import write_predictions
from iblds_cli.progress import progress_bar
from iblds_cli.running import prepare_learners, tell, write_whole
from iblds_cli.summaries import print_streams, print_summaries

_MOST_USUAL_CLASSES = 20


@click.command(cls=Command)
@click.argument("source")
@click.option(
    "--learner",
    "specs",
    multiple=True,
    default=["iblds"],
    help=f"{LEARNER_HELP} Repeat it to compare learners.",
)
@options_from(Goal, "goal")
@click.option(
    "--delay", type=click.IntRange(0, 10**9), default=0, help="Rows by which labels are late."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each learner.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the run to this PNG, SVG or PDF file.",
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the final model to this file.",
)
@click.option(
    "--predictions",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write each answer to this file, as JSON Lines.",
)
@click.option("--stream-field", help=STREAM_FIELD_HELP)
@options_from(Positive, "positive")
@options_from(Fields, "fields")
@options_from(StreamOptions, "stream_options")
@options_from(FileOptions, "file_options")
@options_from(Limits, "limits")
def evaluate(
    source: str,
    specs: tuple[str, ...],
    goal: Goal,
    delay: int,
    as_json: bool,
    plot: Path | None,
    save: Path | None,
    positive: Positive,
    predictions: Path | None,
    stream_field: str | None,
    fields: Fields,
    stream_options: StreamOptions,
    file_options: FileOptions,
    limits: Limits,
) -> None:
    """Test-then-train on SOURCE, with no Kafka.

    SOURCE is a synthetic stream, a named data set, a file, a folder of prices, or - for standard
    input.
    """
    configure_logs()
    task = goal.task
    if positive.positive is not None and task == "regression":
        raise SettingsError("--positive names a class, and --task regression has none")
    if goal.horizon and delay:
        raise SettingsError("give --horizon or --delay: a horizon makes its labels late itself")
    if save and len(specs) > 1:
        raise SettingsError("--save takes one --learner")
    if stream_field and (save or plot):
        raise SettingsError("--save and --plot are of one stream: leave out --stream-field")
    for path in filter(None, (plot, save, predictions)):
        if not path.parent.is_dir():
            raise SettingsError(f"cannot write {path}: there is no folder {path.parent}")
        if path.exists() and Path(source).exists() and path.samefile(source):
            raise SettingsError(f"{path} is the source, and would be overwritten")
    fields = with_stream_field(fields, stream_field)
    opened = open_source(
        source, stream_options, fields, file_options, reports_drift=bool(plot), task=task
    )
    label = opened.origin.label or fields.label
    horizon = Horizon.of(goal.horizon, label) if goal.horizon else None
    for note in opened.origin.notes:
        tell(note)
    prepare_learners(specs, task)
    if save:
        check_can_be_saved(specs[0], task)

    def new_learners() -> dict[str, Learner]:
        return {spec: create_learner(spec, limits=limits, lag=delay, task=task) for spec in specs}

    by_stream = []
    with (
        progress_bar("examples") as on_progress,
        Path(predictions or os.devnull).open("wb") as file,
    ):
        on_scores = partial(write_predictions, file) if predictions else None
        if stream_field:
            positive = with_rare_class(positive, opened) if task == "classification" else positive
            positive.check_is_named()
            fleet = Fleet(lambda: new_runs(new_learners(), delay, positive, goal.interval, horizon))
            fleet.evaluate(opened, split(opened, stream_field), on_scores, on_progress)
            runs, summaries = next(iter(fleet.streams.values())), fleet.summaries()
            by_stream = [
                {"stream": name} | run.summary()
                for name, own in fleet.streams.items()
                for run in own
            ]
        else:
            runs = run_offline(
                opened,
                new_learners(),
                delay=delay,
                positive=positive,
                interval=goal.interval,
                horizon=horizon,
                on_scores=on_scores,
                draws_curve=bool(plot),
                on_progress=on_progress,
            )
            summaries = [run.summary() for run in runs]

    _tell_of_oddities(opened.origin, runs[0].scorer.learner)
    if as_json:
        click.echo("\n".join(map(json.dumps, summaries + by_stream)))
    else:
        print_summaries(summaries)
        print_streams(by_stream)
    if save:
        write_whole(save, runs[0].scorer.learner.to_bytes())
    if plot:
        from iblds.evaluation.plots import plot_runs

        plot_runs(runs, Path(source).name, plot)


def _tell_of_oddities(origin: Origin, learner: Learner) -> None:
    if origin.skipped:
        tell(f"bad rows skipped: {origin.skipped}")
    if passed_over := origin.passed_over:
        tell(f"passed over: {', '.join(f'{n:,} {kind}' for kind, n in passed_over.items())}")
    classes = learner.classes
    if len(classes) > _MOST_USUAL_CLASSES and all(type(own) is int for own in classes):
        tell(f"{len(classes)} numbers were taken as classes: for amounts, say --task regression")
