"""Accuracy, drift and case-base size over the course of a stream."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from iblds.errors import SettingsError, printable
from iblds.evaluation.offline import Run
from iblds.evaluation.statistics.base import WINDOW

# More points than this show as a solid band, so neighbouring ones are averaged.
_MOST_POINTS = 400


def plot_runs(runs: list[Run], title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    quality, drift, size = figure.subplots(3, sharex=True, height_ratios=(2, 1, 1))
    figure.suptitle(printable(title), parse_math=False)
    baseline = "baseline_accuracy:no_change"
    _draw(quality, runs[0], baseline, "no-change", color="0.75", linewidth=0.8)
    _draw(drift, runs[0], "drift_rate:concept", "concept", color="black", linewidth=1)
    for index, run in enumerate(runs):
        color, name = f"C{index}", printable(run.name).replace("$", r"\$")
        _draw(quality, run, "prequential_accuracy", name, color=color)
        _draw(quality, run, "absolute_accuracy", f"{name}, absolute", color=color, linestyle=":")
        _draw(quality, run, "rmse:all", name, color=color)
        _draw(drift, run, "drift_rate:model", f"{name} model", color=color)
        _draw(size, run, "case_base_size", name, color=color)
    if runs[0].scorer.learner.task == "regression":
        quality.set(ylabel="RMSE so far")
    else:
        quality.set(ylabel=f"accuracy, last {WINDOW} examples", ylim=(0, 1.02))
    drift.set(ylabel="drift per 10 steps")
    size.set(ylabel="cases in memory", xlabel="examples")
    for axes in (quality, drift, size):
        tidy(axes)
        axes.set_ylim(bottom=0)
        if axes.lines:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    save(figure, path)


def tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def save(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=100)
    except ValueError as error:
        raise SettingsError(f"cannot write {path}: {error}") from None


def _draw(axes: Axes, run: Run, series: str, label: str, **style: object) -> None:
    def averaged(name: str) -> NDArray[np.float64]:
        values = np.array([point.get(name) for point in run.curve], float)
        parts = np.array_split(values, min(len(values), _MOST_POINTS))
        return np.array([part.mean() for part in parts])

    values = averaged(series)
    if not np.isnan(values).all():
        axes.plot(averaged("examples_total"), values, label=label, **style)  # type: ignore[arg-type]
