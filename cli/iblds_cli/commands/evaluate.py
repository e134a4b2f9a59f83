"""`iblds evaluate` backtests a job, or evaluates learners on a file or a data set."""

import gc
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec

from iblds.errors import SettingsError
from iblds.evaluation.outputs import check_can_write, input_files
from iblds.evaluation.predictions import OnPredictions, PredictionLine
from iblds.evaluation.preparation import prepare
from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.tables import report_tables
from iblds.evaluation.reports.terminal import print_tables
from iblds.evaluation.request import Delay, EvaluationRequest
from iblds.job.definition import JOB_PARTS, Job
from iblds.kafka.settings import KafkaSettings
from iblds.learners.facade import Learner
from iblds.learners.preparation import check_can_be_saved
from iblds.learners.registry import create_learner
from iblds.limits import Limits
from iblds.sources.options import FileOptions, StreamOptions
from iblds.wire.records import MessageLimits
from iblds_cli.command import WholeJobCommand, has_job_file, options_file
from iblds_cli.help import SUBJECTS, SubjectOption
from iblds_cli.logs import configure_logs
from iblds_cli.options import LEARNER_HELP, given_options, job_from, options_from
from iblds_cli.output import print_note, write_atomically
from iblds_cli.progress import progress_display
from iblds_cli.running import connect, prepare_learners

_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@click.command(
    cls=WholeJobCommand,
    example="iblds evaluate payments.csv --labels chargebacks.csv --report report.html",
    main_options="--labels --report --label --time --after --task --learner",
)
@click.argument("source", required=False)
@click.option(
    "--learner",
    "specs",
    multiple=True,
    help=f"{LEARNER_HELP} Repeat it to compare learners. "
    "The default is hybrid for a job or a regression, and otherwise iblds.",
)
@click.option("--labels", help="A second file, which holds the labels of the events in SOURCE.")
@click.option(
    "--delay",
    cls=SubjectOption,
    subject=SUBJECTS["LabelSettings"],
    default="0",
    help="How late labels are: a count of rows, or a span such as 1d.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each learner.")
@click.option("--report", type=_OUTPUT, help="Write a report to this HTML file, to read and share.")
@click.option("--plot", type=_OUTPUT, help="Draw the run to this PNG, SVG or PDF file.")
@click.option("--save", type=_OUTPUT, help="Write the final model to this file.")
@click.option("--predictions", type=_OUTPUT, help="Write each answer to this file, as JSON Lines.")
@job_from(*JOB_PARTS.values())
@options_from(StreamOptions, "stream_options")
@options_from(FileOptions, "file_options")
@options_from(KafkaSettings, "kafka")
@options_from(Limits, "limits")
@options_from(MessageLimits, "message_limits")
def evaluate(
    source: str | None,
    specs: tuple[str, ...],
    labels: str | None,
    delay: str,
    as_json: bool,
    report: Path | None,
    plot: Path | None,
    save: Path | None,
    predictions: Path | None,
    job: Job,
    stream_options: StreamOptions,
    file_options: FileOptions,
    kafka: KafkaSettings,
    limits: Limits,
    message_limits: MessageLimits,
) -> None:
    """Answer each event from what was known at its time, and report how good the answers were.

    SOURCE is a file, a synthetic stream, a named data set, a folder of prices, or - for standard
    input. With a job and no SOURCE, the job's own topics are read. Nothing is written to Kafka.
    """
    configure_logs()
    file = options_file()
    if source is None and not job.inputs.events_topic:
        raise click.UsageError("name a SOURCE to evaluate, or a job file")
    request = EvaluationRequest(
        source,
        job,
        labels,
        Delay.parse(delay),
        is_job_complete=has_job_file() or source is None,
        explicit=frozenset(given_options(by_file=False)).union(
            file.tables.get("evaluate", ()) if file else ()
        ),
        learners=specs,
        wants_report=bool(report),
        stream_options=stream_options,
        file_options=file_options,
        limits=limits,
        message_limits=message_limits,
        kafka=kafka,
    )
    if save and len(specs) > 1:
        raise SettingsError("--save takes one --learner")
    if job.inputs.stream_field and (save or plot):
        raise SettingsError("--save and --plot are for one stream: leave out --stream-field")
    for path in filter(None, (report, plot, save, predictions)):
        check_can_write(path, input_files(request, file.path if file else None))

    prepared, task = prepare(request, reports_drift=bool(plot)), job.target.task
    for note in (notes := prepared.take_notes()):
        print_note(note)
    specs = specs or (_default_learner(request),)
    prepare_learners(specs, task, with_spreads=job.target.needs_spreads)
    if save:
        check_can_be_saved(specs[0], task)

    def new_learners() -> dict[str, Learner]:
        lag = request.delay.rows
        return {spec: create_learner(spec, limits=limits, lag=lag, task=task) for spec in specs}

    gc.freeze()  # the modules and the compiled code stay, so no collection need visit them
    with progress_display() as on_progress, _writing_lines(predictions) as write:
        result = prepared.run(
            new_learners, draws_curve=bool(plot), on_predictions=write, on_progress=on_progress
        )

    evaluated = Evaluated(Path(source or job.inputs.events).name, prepared, notes, result)
    # The files come first, since printing to a closed pipe, as with `head`, ends the command.
    try:
        _write_files(evaluated, save, report, plot)
    finally:
        for remark in result.remarks:
            print_note(remark)
        if as_json:
            click.echo("\n".join(map(json.dumps, result.summaries + result.by_stream)))
        else:
            print_tables(report_tables(result.summaries, result.by_stream))
    if report:
        print_note(f"Wrote {report}. Open it in a browser.")


def _write_files(
    evaluated: Evaluated, save: Path | None, report: Path | None, plot: Path | None
) -> None:
    runs = evaluated.result.runs
    if save:
        write_atomically(save, runs[0].scorer.learner.to_bytes())
    if report:
        from iblds.evaluation.reports.html.page import page_of

        write_atomically(report, page_of(evaluated).encode())
    if plot:
        from iblds.evaluation.reports import plots

        plots.save(plots.figure_of(runs, evaluated.title), plot)


def _default_learner(request: EvaluationRequest) -> str:
    if request.source is not None:
        return request.default_learner
    from iblds_cli.job_learner import learner_of_job

    return learner_of_job(connect(request.kafka))


@contextmanager
def _writing_lines(path: Path | None) -> Iterator[OnPredictions | None]:
    if path is None:
        yield None
        return
    with path.open("wb") as file:

        def write(make_lines: Callable[[], list[PredictionLine]]) -> None:
            file.write(msgspec.json.Encoder().encode_lines(make_lines()))

        yield write
