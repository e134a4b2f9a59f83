"""Assembles the report from its parts."""

from base64 import b64encode
from hashlib import sha256
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from iblds.errors import printable
from iblds.evaluation.reports.html import breakdowns, charts, slider, wording
from iblds.evaluation.reports.html.caveats import caveats
from iblds.evaluation.reports.html.delays import delay_sentences, delay_table
from iblds.evaluation.reports.html.drawing import colour_of
from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.html.findings import findings
from iblds.evaluation.reports.html.reading import field_table, shareable_notes
from iblds.evaluation.reports.tables import format_cell

_PACKAGE = "iblds.evaluation.reports.html"
_MAX_TEXT_LENGTH, _MAX_NOTES = 4_000, 100


def page_of(evaluated: Evaluated) -> str:
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        finalize=_as_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": format_cell, "plural": wording.plural, "colour": colour_of}
    environment.filters |= {"percent": wording.percent, "sentence": _as_sentence}
    script = (files(_PACKAGE) / "templates" / "slider.js").read_text(encoding="utf-8")
    return environment.get_template("report.html").render(
        evaluated=evaluated,
        period=wording.period(evaluated.recorder.span_ms),
        version=version("iblds"),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        findings=list(findings(evaluated)),
        caveats=caveats(evaluated)[:_MAX_NOTES],
        fields=field_table(evaluated),
        notes=shareable_notes(evaluated)[:_MAX_NOTES],
        tables=breakdowns.terminal_tables(evaluated),
        **_label_delays(evaluated),
        **(_quality(evaluated) if evaluated.is_scored else {}),
    )


def _quality(evaluated: Evaluated) -> dict[str, Any]:
    parts: dict[str, Any] = {
        "learners": breakdowns.learner_table(evaluated),
        "over_time": charts.over_time(evaluated),
        "feature_rankings": list(breakdowns.feature_rankings(evaluated)),
        "streams": breakdowns.large_streams(evaluated),
        "segments": breakdowns.segment_table(evaluated),
    }
    if evaluated.view == "numbers":
        return parts | {"charts": list(charts.number_charts(evaluated))}
    parts["charts"] = list(charts.probability_charts(evaluated))
    parts["matrix"] = breakdowns.class_matrix(evaluated)
    parts["classes"] = breakdowns.class_table(evaluated)
    if evaluated.recorder.positive is not None:
        parts["sliders"] = list(slider.sliders(evaluated))
        parts["other_lines"] = slider.other_lines(evaluated)
        parts["replaced_options"] = slider.replaced_options(evaluated.job.decision)
    return parts


def _label_delays(evaluated: Evaluated) -> dict[str, Any]:
    parts: dict[str, Any] = {"delay_sentences": list(delay_sentences(evaluated))}
    if (delays := evaluated.recorder.delays) and delays.count and delays.span_for(1):
        parts["delay_chart"] = charts.delay_chart(delays, evaluated.job.labels.policy.wait_ms)
        parts["delay_table"] = delay_table(delays)
    return parts


def _as_shown(value: object) -> object:
    """Spells out control characters, such as those that turn the direction of the text."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return printable(value[:_MAX_TEXT_LENGTH]) + "\u2026" * (len(value) > _MAX_TEXT_LENGTH)


def _as_sentence(text: str) -> str:
    """A text that may start with a field's name keeps its first letter."""
    is_ours = text.startswith(("no ", "the ", "most ", "bad rows "))
    return f"{text[:1].upper() if is_ours else text[:1]}{text[1:]}."
