"""`iblds.evaluate`: the command of that name, for data and models that are Python objects."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from iblds.core.model import TaskKind
from iblds.errors import SettingsError
from iblds.evaluation.outputs import check_can_write, input_files
from iblds.evaluation.predictions import PredictionLine
from iblds.evaluation.preparation import prepare
from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.request import Delay, EvaluationRequest
from iblds.evaluation.result import Evaluation
from iblds.job.definition import JOB_OPTIONS, Job, check_job_spelling
from iblds.job.options import (
    OptionsFile,
    build_settings,
    check_option_names,
    is_options_file,
    option_names,
)
from iblds.kafka.settings import KafkaSettings
from iblds.learners.facade import Learner
from iblds.learners.plugins.guard import guarded
from iblds.learners.registry import build_learner, create_learner
from iblds.limits import Limits
from iblds.sources.options import FileOptions, StreamOptions
from iblds.wire.records import MessageLimits

_SETTINGS = {
    "stream_options": StreamOptions,
    "file_options": FileOptions,
    "limits": Limits,
    "message_limits": MessageLimits,
    "kafka": KafkaSettings,
}
_ARGUMENTS = ["learners", "labels", "delay", "config", "report"]
_MAX_NAME_LENGTH = 80


def evaluate(
    data: Any,
    label: str | None = None,
    learners: Any = None,
    *,
    labels: Any = None,
    delay: int | str | timedelta | None = None,
    config: Job | str | PathLike[str] | None = None,
    task: TaskKind | None = None,
    stream_field: str | None = None,
    report: str | PathLike[str] | bool | None = None,
    **options: Any,
) -> Evaluation:
    """Predicts each event of `data`, and learns it once its label has come.

    `data` is a pandas or Polars frame, a path, the name of a stream or a data set, or an iterable
    of pairs `(x, y)` or of records. A `Job`, or the path of a job file, stands for its topics.
    `labels` is a second frame or path, `delay` a count of rows or a span such as "1d", and
    `config` a `Job` or a job file to run on `data`.

    `learners` are names or objects: one, a list, or a dict that names them. Objects are copied,
    and yours stay as they are. Further options are those of `iblds evaluate`, such as
    `label_time="reported"`, `default_label=0`, `after="30d"` or `ignore=["note"]`. A dict gives
    frames to `lookup`, as in `lookup={"customers:customer_id": frame}`.

    A notebook shows the result as the HTML report. `report="report.html"` also writes that file,
    and `report=False` saves the time that collecting its figures takes. Your own models get the
    further queries that rank their features only if `report` is a path or True.
    """
    if hasattr(label, "columns"):
        raise SettingsError("`label` names a column: give a frame of labels as labels=...")
    check_option_names(options, [*JOB_OPTIONS, *option_names(*_SETTINGS.values()), *_ARGUMENTS])
    options |= {"label": label, "task": task, "stream_field": stream_field}
    options |= {"labels": labels, "delay": delay}
    frames = options["lookup"] if isinstance(options.get("lookup"), Mapping) else {}
    if any(isinstance(frame, str | PathLike | None) for frame in frames.values()):
        raise SettingsError('a dict in `lookup` holds frames: give a file as "PATH:FIELD"')
    for name in ("delay", "after"):
        if isinstance(span := options.get(name), timedelta):
            options[name] = f"{span.total_seconds():.3f}s"
    explicit = {name: value for name, value in options.items() if value is not None}
    if isinstance(data, Job) or (isinstance(data, str | PathLike) and is_options_file(data)):
        data, config = None, data
    configured, is_job = _options_of(config)
    options = configured | explicit
    named = options.pop("learner", None)
    request = EvaluationRequest(
        _as_source(data),
        Job.from_options(**{name: options[name] for name in options.keys() & JOB_OPTIONS}),
        _as_source(options.get("labels")),
        Delay.parse(options.get("delay", 0)),
        is_job_complete=is_job,
        explicit=frozenset(explicit),
        lookup_frames=frames,
        wants_report=report is not False,
        probes_own_models=bool(report),
        **{name: build_settings(kind, options) for name, kind in _SETTINGS.items()},
    )
    by_name = _by_name((named or request.default_learner) if learners is None else learners)
    specs = (given.name if isinstance(given, Learner) else str(given) for given in by_name.values())
    request = replace(request, learners=tuple(specs))
    factories = {name: _factory(name, learner, request) for name, learner in by_name.items()}
    path = Path(report) if report and report is not True else None
    if path:
        check_can_write(path, input_files(request, config))
    prepared = prepare(request, reports_drift=True)
    notes, predictions = prepared.take_notes(), list[Callable[[], list[PredictionLine]]]()
    result = prepared.run(
        lambda: {name: make() for name, make in factories.items()},
        draws_curve=True,
        on_predictions=predictions.append,
    )
    objects = {name for name, learner in by_name.items() if not isinstance(learner, str)}
    origin, job = prepared.origins[0], prepared.job
    title = Path(data).name if isinstance(data, str | PathLike) else origin.label or origin.name
    if len(by_name) == 1 and not objects:
        job = job.with_options(learner=next(iter(by_name.values())))
    evaluation = Evaluation(Evaluated(title, prepared, notes, result), job, predictions, objects)
    if path:
        evaluation.save_report(path)
    return evaluation


def _as_source(data: Any) -> Any:
    return fspath(data) if isinstance(data, PathLike) else data


def _options_of(config: Job | str | PathLike[str] | None) -> tuple[dict[str, Any], bool]:
    """Returns the options that `config` gives, and whether they are those of a job."""
    if config is None or isinstance(config, Job):
        return config.options() if config else {}, config is not None
    file = OptionsFile.read(Path(config))
    check_job_spelling(file)
    return file.options_with_job("evaluate"), file.is_job


def _by_name(learners: Any) -> dict[str, Any]:
    if isinstance(learners, Mapping):
        named = {str(name): learner for name, learner in learners.items()}
    else:
        # A River ensemble is a list as well.
        is_one = hasattr(learners, "learn_one") or hasattr(learners, "partial_fit")
        is_one |= isinstance(learners, str) or not isinstance(learners, Iterable)
        named = {}
        for learner in [learners] if is_one else learners:
            name = _name_of(learner)
            named[f"{name} ({len(named) + 1})" if name in named else name] = learner
    if not named:
        raise SettingsError("give at least one learner")
    return named


def _name_of(learner: object) -> str:
    if isinstance(learner, Learner):
        return learner.spec
    text = str(learner)
    is_short = len(text) <= _MAX_NAME_LENGTH and text.isprintable() and text[:1] != "<"
    return text if is_short or isinstance(learner, str) else type(learner).__name__


def _factory(name: str, given: Any, request: EvaluationRequest) -> Callable[[], Learner]:
    task, limits = request.job.target.task, request.limits
    if isinstance(given, str):
        return partial(create_learner, given, limits=limits, lag=request.delay.rows, task=task)
    if isinstance(given, type):
        raise SettingsError(f"{given.__name__} is a class: give an object, {given.__name__}()")
    if not isinstance(given, Learner):
        return partial(build_learner, name, partial(deepcopy, given), {}, task, limits)
    if given.task != task:
        raise SettingsError(f"{name} is for {given.task}, and cannot do --task {task}")
    return partial(guarded, SettingsError, f"copying {name}", deepcopy, given)
