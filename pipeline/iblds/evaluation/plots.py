"""Accuracy, drift and case-base size over the course of a stream."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from iblds.errors import SettingsError, printable
from iblds.evaluation.offline import Run
from iblds.evaluation.statistics import WINDOW

# More points than this show as a solid band, so neighbouring ones are averaged.
_MOST_POINTS = 400


def plot_runs(runs: list[Run], title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    accuracy, drift, size = figure.subplots(3, sharex=True, height_ratios=(2, 1, 1))
    figure.suptitle(printable(title), parse_math=False)
    _draw(accuracy, runs[0], "no_change", "no-change", color="0.75", linewidth=0.8)
    _draw(drift, runs[0], "concept_drift", "concept", color="black", linewidth=1)
    for index, run in enumerate(runs):
        color = f"C{index}"
        _draw(accuracy, run, "learner", run.name, color=color)
        _draw(accuracy, run, "absolute", f"{run.name}, absolute", color=color, linestyle=":")
        _draw(drift, run, "model_drift", f"{run.name} model", color=color)
        _draw(size, run, "cases", run.name, color=color)
    accuracy.set(ylabel=f"accuracy, last {WINDOW} examples", ylim=(0, 1.02))
    drift.set(ylabel="drift per 10 steps")
    size.set(ylabel="cases in memory", xlabel="examples")
    for axes in (accuracy, drift, size):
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
        axes.plot(averaged("examples"), values, label=label, **style)  # type: ignore[arg-type]
