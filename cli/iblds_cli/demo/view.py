"""Renders the demo's charts and its summary. This module does no I/O."""

from collections.abc import Iterator, Mapping

from rich.console import Group, RenderableType
from rich.text import Text

from iblds.errors import printable
from iblds.evaluation.reports.tables import ReportTable
from iblds_cli.demo.story import RECENT_FRAUDS, AccuracyStory, FraudStory

_BARS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS, _AXIS_WIDTH = 3, 4


def charts(stories: Mapping[str, FraudStory | AccuracyStory], width: int) -> RenderableType:
    """Renders one frame of the live view: a line of figures and a chart for each stream."""
    lines = []
    for stream, story in stories.items():
        title = Text.assemble((printable(stream), "bold"), "  ", story.status_line())
        curve = story.curve[-max(width - _AXIS_WIDTH - 1, 1) :]
        lines += [Text(), title, *_chart(curve, story.axis_min)]
    for line in lines:
        line.no_wrap, line.overflow = True, "ellipsis"
    return Group(*lines)


def summary(
    fraud: FraudStory, streams: Mapping[str, AccuracyStory], learner: str
) -> Iterator[ReportTable]:
    yield ReportTable(
        f"The job answered {fraud.answers:,} payments, with {fraud.false_alarms:,} false alarms.",
        ["kind of fraud", "frauds", "flagged", f"of the last {RECENT_FRAUDS}"],
        [
            [name, kind.frauds, kind.flagged or "none yet", sum(kind.recent) or "none"]
            for name, kind in fraud.kinds.items()
        ],
    )
    yield ReportTable(
        f"{learner} predicted each example before it learned it.",
        ["stream", "examples", "accuracy", "lowest", "drift alarms"],
        [
            [
                stream,
                examples := story.count("examples_total"),
                story.count("correct_total") / examples,
                min(story.curve),
                story.count("alarms_total") or "none",
            ]
            for stream, story in streams.items()
            if story.figures
        ],
    )


def _chart(curve: list[float], axis_min: float) -> list[Text]:
    steps = len(_BARS) - 1
    rows = []
    for row, axis_label in zip(
        reversed(range(_CHART_ROWS)), ("1.0", "", f"{axis_min:.1f}"), strict=True
    ):
        text = Text.assemble((axis_label.ljust(_AXIS_WIDTH), "dim"))
        for value in curve:
            share = (value - axis_min) / (1 - axis_min)
            height = max(round(share * _CHART_ROWS * steps), 1) - row * steps
            colour = "green" if share >= 2 / 3 else "yellow" if share >= 0.4 else "red"
            text.append(_BARS[min(max(height, 0), steps)], colour)
        rows.append(text)
    return rows
