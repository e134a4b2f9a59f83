"""What the demo shows. No I/O."""

from collections import defaultdict

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from iblds.errors import printable
from iblds.evaluation.sheets import shown
from iblds.evaluation.terminal import text_table
from iblds_cli.demo.scrape import Figures

_BARS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = 3
_FLOOR = 0.4
_AXIS = ("1.0 ", "    ", f"{_FLOOR} ")


class View:
    def __init__(self, captions: dict[str, str]) -> None:
        self._captions = captions
        self._latest: dict[str, Figures] = {}
        self._history: dict[str, list[float]] = defaultdict(list)

    def update(self, streams: dict[str, Figures]) -> None:
        for stream in self._captions:
            if "prequential_accuracy" in streams.get(stream, {}):
                self._latest[stream] = streams[stream]
        if not self.silent_streams():
            for stream, figures in self._latest.items():
                self._history[stream].append(figures["prequential_accuracy"])

    def silent_streams(self) -> list[str]:
        return [stream for stream in self._captions if stream not in self._latest]

    def live(self, status: str, width: int) -> RenderableType:
        parts: list[RenderableType] = [Text(status, "dim")]
        for stream, caption in self._captions.items():
            title = Text.assemble((printable(stream), "bold"), "  ", (printable(caption), "dim"))
            chart = _chart(self._history[stream][-max(width - len(_AXIS[0]) - 1, 1) :])
            parts += [Text(), title, Text(self._figures(stream)), *chart]
        for part in parts:
            if isinstance(part, Text):
                part.no_wrap, part.overflow = True, "ellipsis"
        return Group(*parts)

    def lines(self, elapsed: float) -> list[str]:
        return [f"{elapsed:3.0f}s {printable(s):<12} {self._figures(s)}" for s in self._latest]

    def summary(self) -> Table:
        rows = [
            [
                stream,
                int(figures["examples_total"]),
                figures["correct_total"] / figures["examples_total"],
                figures["baseline_correct_total:no_change"] / figures["examples_total"],
                min(self._history[stream], default=None),
                int(figures.get("alarms_total", 0)),
                _count(figures, "case_base_size"),
            ]
            for stream, figures in sorted(self._latest.items())
        ]
        headings = ["stream", "examples", "accuracy", "no-change", "lowest", "alarms", "cases"]
        return text_table(headings, rows)

    def _figures(self, stream: str) -> str:
        figures = self._latest.get(stream)
        if figures is None:
            return "waiting for scores"
        return (
            f"accuracy {figures['prequential_accuracy']:.2f}  "
            f"examples {figures['examples_total']:,.0f}  "
            f"cases {shown(_count(figures, 'case_base_size'))}  "
            f"alarms {figures.get('alarms_total', 0):.0f}  "
            f"model drift {shown(figures.get('drift_rate:model'))}"
        )


def _count(figures: Figures, name: str) -> int | None:
    return int(figures[name]) if name in figures else None


def _chart(accuracies: list[float]) -> list[Text]:
    steps = len(_BARS) - 1
    rows = []
    for row, mark in zip(reversed(range(_CHART_ROWS)), _AXIS, strict=True):
        text = Text.assemble((mark, "dim"))
        for accuracy in accuracies:
            filled = max(round((accuracy - _FLOOR) / (1 - _FLOOR) * _CHART_ROWS * steps), 1)
            height = filled - row * steps
            colour = "green" if accuracy >= 0.8 else "yellow" if accuracy >= 0.65 else "red"
            text.append(_BARS[min(max(height, 0), steps)], colour)
        rows.append(text)
    return rows
