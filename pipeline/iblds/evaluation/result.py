"""The result of `iblds.evaluate`, which shows itself in a terminal and in a notebook."""

import io
from collections.abc import Callable
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from rich.console import Console

from iblds.errors import SettingsError, listed, printable, quoted
from iblds.evaluation.outputs import check_can_write, input_files
from iblds.evaluation.predictions import PredictionLine
from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.tables import report_tables
from iblds.evaluation.reports.terminal import print_tables
from iblds.job.definition import Job
from iblds.learners.facade import Learner
from iblds.learners.plugins.learner import PluginLearner
from iblds.notes import in_full

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Evaluation:
    """The figures, the predictions and the trained models of one call of `iblds.evaluate`."""

    table: list[dict[str, Any]]
    """The figures of each learner, as `iblds evaluate --json` gives them."""
    models: dict[str, Learner]
    """By learner, its trained model. Empty where the data was split into streams."""
    notes: list[str]
    """How the data was read, what was guessed, and what was left out."""
    job: Job
    """The job that ran, with the options that were inferred."""

    def __init__(
        self,
        evaluated: Evaluated,
        job: Job,
        predictions: list[Callable[[], list[PredictionLine]]],
        objects: set[str],
    ) -> None:
        """`objects` names the learners that were given as objects, and not by their names."""
        self._evaluated, self._result = evaluated, (result := evaluated.result)
        self._predictions, self._objects, self.job = predictions, objects, job
        self.table = result.summaries + result.by_stream
        self.notes = list(map(in_full, evaluated.notes + result.remarks))
        self.models = {run.name: run.scorer.learner for run in result.runs}

    @cached_property
    def predictions(self) -> list[dict[str, Any]]:
        """Each learner's answer to each event, as `iblds evaluate --predictions` gives them."""
        return [
            line for make_lines in self._predictions for line in msgspec.to_builtins(make_lines())
        ]

    def plot(self) -> "Figure":
        from iblds.evaluation.reports.plots import figure_of

        self._check_is_one_stream("plot")
        return figure_of(self._result.runs, self._evaluated.title)

    def save(self, path: str | PathLike[str], learner: str | None = None) -> None:
        """Writes a model for `iblds state import`. Of several learners, name one."""
        self._check_is_one_stream("save")
        name = next(iter(self.models)) if learner is None and len(self.models) == 1 else learner
        if name not in self.models:
            raise SettingsError(f"name the learner to save, one of: {listed(list(self.models))}")
        if name in self._objects and isinstance(self.models[name], PluginLearner):
            raise SettingsError(
                f"a worker could not make {quoted(name)} again: to save your own model, give it "
                "by its name, as package.module:factory"
            )
        Path(path).write_bytes(self.models[name].to_bytes())

    def save_report(self, path: str | PathLike[str]) -> None:
        """Writes the HTML report, as `iblds evaluate --report` does."""
        if not self._result.recorder:
            raise SettingsError("there is no report: evaluate again without report=False")
        check_can_write(Path(path), input_files(self._evaluated.request, None))
        Path(path).write_text(self._page, encoding="utf-8")

    def __repr__(self) -> str:
        tables, text = report_tables(self._result.summaries, self._result.by_stream), io.StringIO()
        print_tables(tables, Console(file=text, width=1_000, force_jupyter=False))
        return "\n".join([text.getvalue(), *map(printable, self.notes)])

    def _repr_html_(self) -> str | None:
        """A frame keeps the notebook's styles and MathJax away from the report, and the reverse."""
        if not self._result.recorder:
            return None
        return (
            f'<iframe title="iblds report" sandbox="allow-scripts" srcdoc="{escape(self._page)}" '
            'style="width: 100%; height: 48rem; border: 0; resize: vertical"></iframe>'
        )

    @cached_property
    def _page(self) -> str:
        from iblds.evaluation.reports.html.page import page_of

        return page_of(self._evaluated)

    def _check_is_one_stream(self, method: str) -> None:
        if not self.models:
            raise SettingsError(f"{method} is for one stream: leave out stream_field")
