import json
from pathlib import Path
from typing import Any

import click

from iblds.core.model import TaskKind
from iblds.errors import SettingsError
from iblds.evaluation.offline import evaluate as run_offline
from iblds.learners.preparation import check_can_be_saved
from iblds.learners.registry import create_learner
from iblds.limits import Limits
from iblds.streams.catalogue import open_source
from iblds.streams.options import FileOptions, StreamOptions
from iblds.wire.fields import Fields
from iblds_cli.logs import configure_logs
from iblds_cli.model_options import LEARNER_HELP, task_option
from iblds_cli.options import Command, options_from
from iblds_cli.progress import progress_bar
from iblds_cli.running import prepare_learners, tell, write_whole

_CURVE_STEP = 20
_COLUMNS = {
    "accuracy": "accuracy",
    "absolute_accuracy": "absolute",
    "kappa": "kappa",
    "kappa_temporal": "kappa-t",
    "log_loss": "log loss",
    "mae": "MAE",
    "rmse": "RMSE",
    "cases": "cases",
    "learner_seconds": "CPU s",
}
_BASELINES = {"no_change_accuracy": "no-change", "majority_accuracy": "majority"}


@click.command(cls=Command)
@click.argument("source")
@click.option(
    "--learner",
    "specs",
    multiple=True,
    default=["iblds"],
    help=f"{LEARNER_HELP} Repeat it to compare learners.",
)
@task_option
@click.option("--delay", type=click.IntRange(0), default=0, help="Rows by which labels are late.")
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
@options_from(Fields, "fields")
@options_from(StreamOptions, "stream_options")
@options_from(FileOptions, "file_options")
@options_from(Limits, "limits")
def evaluate(
    source: str,
    specs: tuple[str, ...],
    task: TaskKind,
    delay: int,
    as_json: bool,
    plot: Path | None,
    save: Path | None,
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
    if save and len(specs) > 1:
        raise SettingsError("--save takes one --learner")
    for path in filter(None, (plot, save)):
        if not path.parent.is_dir():
            raise SettingsError(f"cannot write {path}: there is no folder {path.parent}")
    opened = open_source(
        source, stream_options, fields, file_options, reports_drift=bool(plot), task=task
    )
    for note in opened.origin.notes:
        tell(note)
    prepare_learners(specs, task)
    if save:
        check_can_be_saved(specs[0], task)
    learners = {spec: create_learner(spec, limits=limits, lag=delay, task=task) for spec in specs}
    with progress_bar("examples") as on_progress:
        step = _CURVE_STEP if plot else None
        runs = run_offline(opened, learners, delay=delay, curve_step=step, on_progress=on_progress)

    if opened.origin.skipped:
        tell(f"bad rows skipped: {opened.origin.skipped}")
    summaries = [run.summary() for run in runs]
    if as_json:
        click.echo("\n".join(map(json.dumps, summaries)))
    else:
        _print_summaries(summaries)
    if save:
        write_whole(save, runs[0].scorer.learner.to_bytes())
    if plot:
        from iblds.evaluation.plots import plot_runs

        plot_runs(runs, Path(source).name, plot)


def _print_summaries(summaries: list[dict[str, Any]]) -> None:
    from iblds_cli.tables import print_table, text_table

    first = summaries[0]
    keys = [key for key in _COLUMNS if any(key in summary for summary in summaries)]
    rows = [[summary["learner"], *map(summary.get, keys)] for summary in summaries]
    rows += [[name, first[key]] for key, name in _BASELINES.items() if key in first]
    click.echo(f"{first['examples']:,} examples")
    print_table(text_table(["learner", *(_COLUMNS[key] for key in keys)], rows))
