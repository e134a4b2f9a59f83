"""`iblds reproduce` runs the experiments of the two IBL-DS papers."""

import os
from functools import partial
from pathlib import Path

import click

from iblds.papers.experiments import EXPERIMENTS, default_runs, is_random
from iblds.papers.runner import run_trials
from iblds.papers.trials import DataOptions
from iblds_cli.command import Command
from iblds_cli.output import print_note
from iblds_cli.progress import progress_display
from iblds_cli.running import prepare_learners


@click.command(
    cls=Command,
    epilog=f"Experiments: {', '.join(EXPERIMENTS)}.",
    example="iblds reproduce --runs 2",
    main_options="--out --runs --full",
)
@click.argument("names", nargs=-1, type=click.Choice(list(EXPERIMENTS)), metavar="[EXPERIMENT]...")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="reproduction",
    help="The folder for the results. An interrupted run resumes from this folder.",
)
@click.option("--full", is_flag=True, help="Use as many runs as the papers did. This takes hours.")
@click.option(
    "--runs", type=click.IntRange(1, 1_000_000), help="The number of runs of each randomized trial."
)
@click.option(
    "--jobs",
    type=click.IntRange(1, 1_000),
    help="The number of processes. By default, one for each core.",
)
@click.option(
    "--data-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder to search for named data sets.",
)
@click.option("--offline", is_flag=True, help="Never download a named data set.")
def reproduce(
    names: tuple[str, ...],
    out: Path,
    full: bool,
    runs: int | None,
    jobs: int | None,
    data_dir: Path | None,
    offline: bool,
) -> None:
    """Reproduce the tables and figures of the two IBL-DS papers.

    It runs the experiments that you name, or all of them if you name none.
    """
    from iblds.papers.report import write_report

    chosen = {name: EXPERIMENTS[name] for name in names or EXPERIMENTS}
    run_counts = {
        trial: runs if runs and is_random(trial) else default_runs(trial, full=full)
        for experiment in chosen.values()
        for trial in experiment.trials
    }
    out.mkdir(parents=True, exist_ok=True)
    prepare_learners({trial.spec.partition(":")[0] for trial in run_counts} - {""})
    with progress_display() as show_progress:
        on_progress = partial(show_progress, "runs")
        data, workers = DataOptions(data_dir, offline), jobs or os.cpu_count() or 1
        results = run_trials(run_counts, data, out, workers=workers, on_progress=on_progress)
    for reason in results.missing.values():
        print_note(reason)
    click.echo(write_report(chosen, results, out))
