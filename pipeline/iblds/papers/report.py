"""Writes the reproduction report: CSV files, plots and one self-contained HTML page."""

import base64
import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from iblds.evaluation.reports.plots import save
from iblds.papers.comparison import Comparison, Finding, compare, window_findings
from iblds.papers.experiments import Experiment
from iblds.papers.figures import draw
from iblds.papers.runner import Results
from iblds.papers.trials import TEST_POINTS

NOTABLE_DIFFERENCE = 0.03


class _Section(NamedTuple):
    """One experiment on the page, with either a table or a picture."""

    name: str
    experiment: Experiment
    runs: int
    table: dict[str, dict[str, Comparison]]
    """The cells by row and column."""
    png_base64: str | None


def write_report(experiments: dict[str, Experiment], results: Results, folder: Path) -> Path:
    """Writes all report files into `folder`, and returns the path of the HTML page."""
    sections = [_write_section(name, experiments[name], results, folder) for name in experiments]
    if findings := window_findings(results):
        _write_csv(folder / "second-finding.csv", Finding._fields, findings)
    environment = Environment(
        loader=PackageLoader("iblds.papers"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("report.html").render(
        sections=sections,
        findings=findings,
        missing=results.missing.values(),
        notable_difference=NOTABLE_DIFFERENCE,
        test_points=TEST_POINTS,
    )
    (page := folder / "report.html").write_text(html, "utf-8")
    return page


def _write_section(name: str, experiment: Experiment, results: Results, folder: Path) -> _Section:
    """Writes an experiment's CSV file or picture, and returns what the page shows of it."""
    runs = max(len(results.measures.get(trial, [])) for trial in experiment.trials)
    table: dict[str, dict[str, Comparison]] = {}
    png_base64 = None
    if experiment.cells:
        comparisons = compare(experiment, results)
        _write_csv(folder / f"{name}.csv", Comparison._fields, comparisons)
        for comparison in comparisons:
            table.setdefault(comparison.row, {})[comparison.column] = comparison
    elif runs:
        save(draw(name, experiment, results), picture := folder / f"{name}.png")
        png_base64 = base64.b64encode(picture.read_bytes()).decode()
    return _Section(name, experiment, runs, table, png_base64)


def _write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(headings)
        writer.writerows([round(v, 6) if isinstance(v, float) else v for v in row] for row in rows)
