"""Draws the report's charts. They hold no text of the user's: the page names the learners."""

from collections.abc import Iterator
from datetime import UTC
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from iblds.evaluation.recording import MIN_SHARED_EVENTS
from iblds.evaluation.recording.delays import LabelDelays
from iblds.evaluation.reports.html.drawing import (
    GREY,
    HALF,
    REFERENCE_LINE,
    WIDE,
    colour_of,
    image_of,
    legend_above,
    show_percent,
)
from iblds.evaluation.reports.html.evaluated import Evaluated, View
from iblds.evaluation.reports.html.headline import headline_of
from iblds.evaluation.reports.html.wording import TIME_UNITS
from iblds.metrics.ranking import Doubles, ProbabilityHistogram

# A point over time rests on at least so many events, and positives, so that it is not mere noise.
_MAX_POINTS, _MIN_POINTS, _EVENTS_PER_POINT, _POSITIVES_PER_POINT = 64, 4, 100, 50
_CALIBRATION_POINTS, _POSITIVES_PER_CALIBRATION_POINT = 12, 15
_RARE_RATE = 0.1
_HEIGHT = 3.2


class Chart(NamedTuple):
    """A chart, with the words that go with it."""

    title: str
    caption: str
    image: str
    is_wide: bool = False


class _Panel(NamedTuple):
    """One panel over time: a line for each learner, and grey lines to compare them with."""

    title: str
    figure: str
    references: dict[str, str]
    is_percent: bool = True
    starts_at_zero: bool = True


_PANELS: dict[View, tuple[_Panel, ...]] = {
    "detection": (
        _Panel("PR-AUC", "pr_auc", {"label": "at random"}, is_percent=False),
        _Panel("Recall of the job's flags", "recall", {}),
        _Panel("Precision of the job's flags", "precision", {}),
        _Panel("Mean probability", "prediction", {"label": "true rate"}),
    ),
    "classes": (
        _Panel("Accuracy", "result", {"usual_result": "majority", "last_result": "no change"}),
        _Panel("Log loss", "log_loss", {}, is_percent=False),
    ),
    "numbers": (
        _Panel(
            "Mean absolute error",
            "result",
            {"usual_result": "the mean", "last_result": "last value"},
            is_percent=False,
        ),
        _Panel(
            "Mean prediction",
            "prediction",
            {"label": "mean label"},
            is_percent=False,
            starts_at_zero=False,
        ),
    ),
}


def over_time(evaluated: Evaluated) -> Chart:
    first = evaluated.first
    count = first["examples"] // _EVENTS_PER_POINT
    if evaluated.view == "detection":
        count = min(count, evaluated.positive_count // _POSITIVES_PER_POINT)
    count = min(max(count, _MIN_POINTS), _MAX_POINTS)
    points = [
        [part.figures() | {"alarms": part.sums.alarms} for part in record.slices.parts(count)]
        for record in evaluated.records.values()
    ]
    panels = [
        panel
        for panel in _PANELS[evaluated.view]
        if any(p[panel.figure] is not None for p in points[0])
    ]
    panels = [panel for panel in panels if evaluated.has_flags or panel.figure != "recall"]
    heights = [2.0, *[1.15] * (len(panels) - 1), 0.6]

    def draw(figure: Figure) -> None:
        *above, alarms = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        for axes, panel in zip(above, panels, strict=True):
            _draw_panel(axes, panel, points, is_timed=evaluated.is_backtest)
        _draw_alarms(alarms, points, is_timed=evaluated.is_backtest)

    size = first["examples"] // len(points[0])
    caption = (
        f"Each point stands for about {size:,} scored events. A drift alarm is a clear and sudden "
        "rise of the errors."
    )
    title = f"{headline_of(evaluated).name} and drift alarms over time"
    return Chart(title, caption, image_of(draw, WIDE, sum(heights) + 0.5))


def probability_charts(evaluated: Evaluated) -> Iterator[Chart]:
    rankings = [record.slices.whole().ranking() for record in evaluated.records.values()]
    if not len(rankings[0].probabilities):
        return
    _, positives, negatives = rankings[0]
    is_detection = evaluated.recorder.positive is not None
    rate = positives.sum() / (positives + negatives).sum() if is_detection else 1
    if is_detection and positives.sum():
        yield Chart(
            "Precision and recall",
            "Each threshold is a point of the curve. A lower threshold finds more of the "
            "positives, and a smaller share of its flags is right.",
            image_of(partial(_draw_precision_recall, rankings, rate), HALF, _HEIGHT),
        )
    if positives.sum():
        names = ("predicted probability", "share that was positive")
        names = names if is_detection else ("probability of the answer", "share that was right")
        yield Chart(
            "Calibration",
            "On the dashed line, the probabilities are exact. Below it, they are too high.",
            image_of(partial(_draw_calibration, rankings, names, rate < _RARE_RATE), HALF, _HEIGHT),
        )
    groups = ("negatives", "positives") if is_detection else ("wrong answers", "right answers")
    yield Chart(
        "Scores of each class" if is_detection else "Confidence of right and wrong answers",
        f"The less the {groups[1]} overlap with the {groups[0]}, the better a threshold can tell "
        "them apart." + " This is the first learner." * (len(rankings) > 1),
        image_of(
            partial(_draw_scores, rankings[0], groups, rate < _RARE_RATE),
            WIDE if is_detection else HALF,
            2.5 if is_detection else _HEIGHT,
        ),
        is_wide=is_detection,
    )


def number_charts(evaluated: Evaluated) -> Iterator[Chart]:
    samples = [np.array(record.numbers).reshape(-1, 3).T for record in evaluated.records.values()]
    if min(sample.shape[1] for sample in samples) >= 2 * MIN_SHARED_EVENTS:
        yield Chart(
            "Labels against predictions",
            "Events are grouped by their prediction. The line is their mean label, and the band "
            "holds the middle 80% of their labels.",
            image_of(partial(_draw_labels_by_prediction, samples), HALF, _HEIGHT),
        )
        yield Chart(
            "Errors",
            "The prediction minus the label, for the middle 96% of a sample of the events.",
            image_of(partial(_draw_errors, samples), HALF, _HEIGHT),
        )


def delay_chart(delays: LabelDelays, wait_ms: int) -> Chart:
    shares = delays.shares()
    end_ms = min(max(*shares, wait_ms), 3 * delays.span_for(0.99) or max(shares))
    unit, length = next((unit for unit in TIME_UNITS if end_ms >= 3 * unit[1]), TIME_UNITS[-1])

    def draw(figure: Figure) -> None:
        axes, spans = figure.subplots(), np.array([0, *shares, max(*shares, 2 * end_ms)]) / length
        axes.step(spans, [0, *shares.values(), 1], where="post", color=colour_of(0))
        if wait_ms <= end_ms:
            axes.axvline(wait_ms / length, color=GREY, linestyle="--", label="the job's wait")
            axes.legend(loc="lower center")
        axes.set(xlabel=f"{unit}s after the event", ylabel="labels that had come")
        axes.set(xlim=(0, 1.04 * end_ms / length), ylim=(0, 1.03))
        show_percent(axes, "y")

    return Chart("The share of the labels that had come, by delay", "", image_of(draw, HALF, 2.5))


def _series(points: list[dict[str, Any]], name: str, *, is_timed: bool) -> tuple[Any, Doubles]:
    places = np.array([point["place"] for point in points])
    values = np.array([point[name] for point in points], float)
    return places.astype(np.int64).astype("datetime64[ms]") if is_timed else places + 1, values


def _draw_panel(
    axes: Axes, panel: _Panel, points: list[list[dict[str, Any]]], *, is_timed: bool
) -> None:
    for (name, label), line in zip(panel.references.items(), ("--", ":"), strict=False):
        series = _series(points[0], name, is_timed=is_timed)
        axes.plot(*series, color=GREY, linestyle=line, linewidth=1.2, label=label, zorder=3)
    for index, of_learner in enumerate(points):
        axes.plot(
            *_series(of_learner, panel.figure, is_timed=is_timed), ".-", color=colour_of(index)
        )
    axes.set_title(panel.title)
    if axes.dataLim.y0 >= 0 and panel.starts_at_zero:
        axes.set_ylim(0, 1.08 * axes.dataLim.y1 or 1)
    if panel.is_percent:
        show_percent(axes, "y")
    if panel.references:
        legend_above(axes)


def _draw_alarms(axes: Axes, points: list[list[dict[str, Any]]], *, is_timed: bool) -> None:
    most = 0.0
    for index, of_learner in enumerate(points):
        places, alarms = _series(of_learner, "alarms", is_timed=is_timed)
        places, alarms, most = places[alarms > 0], alarms[alarms > 0], max(most, alarms.max())
        axes.vlines(places, 0, alarms, color=colour_of(index), linewidth=1)
        axes.plot(places, alarms, "v", color=colour_of(index), markersize=max(8 - 2 * index, 3))
    axes.set(title="Drift alarms" if most else "Drift alarms: none", ylim=(0, 1.4 * most or 1))
    axes.set_yticks([most] if most else [])
    if is_timed:
        axes.xaxis.set_major_locator(locator := AutoDateLocator(UTC))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]
        axes.set_xlabel("the events' time, in UTC")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.set_xlabel("row")


def _draw_precision_recall(
    rankings: list[ProbabilityHistogram], rate: float, figure: Figure
) -> None:
    axes = figure.subplots()
    for index, ranking in enumerate(rankings):
        precision, recall = ranking.precision_and_recall()
        axes.step([*recall[:1] * 0, *recall], [*precision[:1], *precision], color=colour_of(index))
    axes.axhline(rate, label="at random", **REFERENCE_LINE)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.03))
    legend_above(axes)
    show_percent(axes, "xy")


def calibration_points(ranking: ProbabilityHistogram) -> tuple[Doubles, Doubles]:
    """Returns the mean probability and the true rate of groups with equal numbers of positives.

    Bins of equal width would put nearly all events of a rare class into the first one.
    """
    probabilities, positives, negatives = ranking
    count = np.clip(positives.sum() // _POSITIVES_PER_CALIBRATION_POINT, 2, _CALIBRATION_POINTS)
    before = (positives.cumsum() - positives) / (positives.sum() or 1)
    groups = np.minimum(before * count, count - 1).astype(int)
    events, expected, observed = (
        np.bincount(groups, weights)
        for weights in (positives + negatives, (positives + negatives) * probabilities, positives)
    )
    is_large = events > positives.sum() / count / 4
    return expected[is_large] / events[is_large], observed[is_large] / events[is_large]


def _draw_calibration(
    rankings: list[ProbabilityHistogram], names: tuple[str, str], is_rare: bool, figure: Figure
) -> None:
    axes, curves = figure.subplots(), list(map(calibration_points, rankings))
    low = max(min(np.min(curve, initial=0.1) for curve in curves) / 2, 1e-5) if is_rare else 0
    for index, curve in enumerate(curves):
        axes.plot(*np.maximum(curve, low), "o-", color=colour_of(index), clip_on=False)
    axes.plot([low, 1], [low, 1], zorder=1, **REFERENCE_LINE)
    if is_rare:
        axes.set(xscale="log", yscale="log")
        axes.minorticks_off()
    axes.set(xlabel=names[0], ylabel=names[1], xlim=(low, 1), ylim=(low, 1))
    show_percent(axes, "xy")


def _draw_scores(
    ranking: ProbabilityHistogram, names: tuple[str, str], is_rare: bool, figure: Figure
) -> None:
    axes, (probabilities, positives, negatives) = figure.subplots(), ranking
    edges = np.linspace(0, 1, 21)
    if is_rare:
        lowest = np.quantile(
            probabilities, 0.01, weights=positives + negatives, method="inverted_cdf"
        )
        decades = int(np.clip(np.ceil(-np.log10(max(lowest, 1e-9))), 2, 6))
        edges = np.logspace(-decades, 0, 8 * decades + 1)
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    for name, weights, colour in zip(
        names, (negatives, positives), (GREY, colour_of(0)), strict=True
    ):
        counts, _ = np.histogram(probabilities.clip(edges[0], 1), edges, weights=weights)
        axes.stairs(
            counts / (counts.sum() or 1), edges, fill=True, color=colour, alpha=0.55, label=name
        )
    axes.set(xlabel="predicted probability", ylabel="share of each group", xlim=edges[[0, -1]])
    legend_above(axes)
    show_percent(axes, "xy")


def _draw_labels_by_prediction(samples: list[Doubles], figure: Figure) -> None:
    axes = figure.subplots()
    for index, sample in enumerate(samples):
        count = min(sample.shape[1] // MIN_SHARED_EVENTS, _CALIBRATION_POINTS)
        groups = np.array_split(sample[:, sample[1].argsort()], count, axis=1)
        labels, predictions = np.array([np.average(group[:2], 1, group[2]) for group in groups]).T
        axes.plot(predictions, labels, "o-", color=colour_of(index))
        if not index:
            bands = [
                np.quantile(group[0], (0.1, 0.9), weights=group[2], method="inverted_cdf")
                for group in groups
            ]
            axes.fill_between(
                predictions, *np.array(bands).T, color=colour_of(0), alpha=0.15, linewidth=0
            )
            ends = predictions[[0, -1]]
            axes.plot(ends, ends, label="exact", zorder=3, **REFERENCE_LINE)
    axes.locator_params("x", nbins=5)
    axes.set(xlabel="prediction", ylabel="label")
    axes.legend(loc="upper left")


def _draw_errors(samples: list[Doubles], figure: Figure) -> None:
    axes, errors = figure.subplots(), [sample[1] - sample[0] for sample in samples]
    low, high = np.quantile(errors[0], (0.02, 0.98))
    margin = max(abs(low), abs(high)) * 1e-6 or 1
    edges = np.linspace(low - margin, high + margin, 41)
    for index, (error, sample) in enumerate(zip(errors, samples, strict=True)):
        shares = np.histogram(error, edges, weights=sample[2] / sample[2].sum())[0]
        axes.stairs(
            shares,
            edges,
            color=colour_of(index),
            fill=not index,
            alpha=1 if index else 0.55,
            linewidth=1.6 * bool(index),
        )
    axes.axvline(0, **REFERENCE_LINE)
    axes.locator_params("x", nbins=5)
    axes.set(xlabel="error", ylabel="share of the events")
    show_percent(axes, "y")
