"""Writes the Grafana dashboards: `python -m deploy.dashboards`."""

from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import VariableOption, VariableRefresh

FOLDER = Path(__file__).parent / "grafana" / "dashboards"
_PROMETHEUS = DataSourceRef(type_val="prometheus", uid="prometheus")
_CHOSEN = 'stream=~"$stream", learner=~"$learner"'
_EACH = "{{stream}} {{learner}}"
_BASELINE = "{{stream}} {{baseline}}"


def _now(series: str, condition: str = "", by: str = "stream, learner") -> str:
    """Aggregated, because a stream's series move from worker to worker."""
    return f"max by ({by}) (iblds_{series}{{{_CHOSEN}{condition and ', '}{condition}}})"


def _rate(series: str, by: str = "stream, learner", window: str = "$__rate_interval") -> str:
    return f"sum by ({by}) (rate(iblds_{series}{{{_CHOSEN}}}[{window}]))"


def _worker_rate(series: str, by: str = "consumer") -> str:
    return f"sum by ({by}) (rate(iblds_{series}[$__rate_interval]))"


def _panel(title: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    panel = timeseries.Panel().title(title).unit(unit).datasource(_PROMETHEUS).span(12).height(8)
    for letter, (legend, expression) in zip("ABCDE", queries.items(), strict=False):
        panel.with_target(
            prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        )
    return panel.min(0)


def _board(name: str, title: str, panels: list[timeseries.Panel]) -> dashboard.Dashboard:
    board = dashboard.Dashboard(title).uid(f"iblds-{name}").tags(["iblds"])
    board.refresh("5s").time("now-5m", "now")
    for label in ("stream", "learner"):
        board.with_variable(
            dashboard.QueryVariable(label)
            .datasource(_PROMETHEUS)
            .query(f"label_values(iblds_examples_total, {label})")
            .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
            .current(VariableOption(selected=True, text="All", value="$__all"))
            .multi(True)
            .include_all(True)
            .all_value(".+")
        )
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return board


def _model_quality() -> dashboard.Dashboard:
    baselines = {_BASELINE: _now("baseline_accuracy", by="stream, baseline")}
    accuracies = {
        "Prequential accuracy, last 100 examples": "prequential_accuracy",
        "Absolute accuracy (synthetic streams)": "absolute_accuracy",
        "Accuracy of served answers (late labels)": "served_accuracy",
    }
    lately = f"{_rate('correct_total', window='1m')} / {_rate('examples_total', window='1m')}"
    panels = [
        *(
            _panel(title, "percentunit", {_EACH: _now(series), **baselines})
            for title, series in accuracies.items()
        ),
        _panel("Champion against challenger, last minute", "percentunit", {_EACH: lately}),
        _panel(
            "Concept drift per 10 steps (synthetic streams)",
            "percentunit",
            {"{{stream}}": _now("drift_rate", 'kind="concept"', by="stream")},
        ),
        _panel(
            "Model drift per 10 steps", "percentunit", {_EACH: _now("drift_rate", 'kind="model"')}
        ),
        _panel("Cases in memory", "short", {_EACH: _now("case_base_size")}),
        _panel("Cases removed", "cps", {"{{reason}}": _rate("cases_removed_total", by="reason")}),
    ]
    alarms = (
        dashboard.AnnotationQuery()
        .name("Alarms")
        .datasource(_PROMETHEUS)
        .enable(True)
        .icon_color("orange")
        .expr(f"{_rate('alarms_total', window='10s')} > 0")
    )
    return _board("model-quality", "iblds: model quality", panels).annotation(alarms)


def _numbers() -> dashboard.Dashboard:
    recent, served = 'window="recent"', f"{_EACH} served"
    panels = [
        _panel(
            f"{title}, last 100 examples",
            unit,
            {_EACH: _now(series, recent), served: _now(f"served_{series}", recent)}
            | (
                {_BASELINE: _now(f"baseline_{series}", by="stream, baseline")}
                if has_baselines
                else {}
            ),
        )
        for title, series, unit, has_baselines in (
            ("Mean absolute error", "mae", "short", True),
            ("Root mean squared error", "rmse", "short", True),
            ("Coverage of the bounds", "coverage", "percentunit", False),
            ("Distance between the bounds", "interval_width", "short", False),
        )
    ]
    return _board("numbers", "iblds: numbers", panels)


def _pipeline_health() -> dashboard.Dashboard:
    buckets = _worker_rate("query_latency_seconds_bucket", by="le")
    latency = {f"p{q}": f"histogram_quantile(0.{q}, {buckets})" for q in (50, 99)}
    each = "{{consumer}}"
    panels = [
        _panel("Examples scored", "cps", {_EACH: _rate("examples_total")}),
        _panel("Records read", "cps", {each: _worker_rate("worker_records_total")}),
        _panel("Lag in records", "short", {each: "sum by (consumer) (iblds_lag_records)"}),
        _panel("Query latency", "s", latency),
        _panel("Checkpoint age", "s", {each: "max by (consumer) (iblds_checkpoint_age_seconds)"}),
        _panel("Checkpoint traffic", "Bps", {each: _worker_rate("checkpoint_bytes_total")}),
        _panel("Failed checkpoints", "cps", {each: _worker_rate("checkpoint_failures_total")}),
        _panel("Dead letters", "cps", {each: _worker_rate("dead_letters_total")}),
        _panel("Queries that wait for a label", "short", {_EACH: _now("waiting_queries")}),
        _panel("Workers up", "short", {"{{job}}": "sum by (job) (up)"}),
    ]
    return _board("pipeline-health", "iblds: pipeline health", panels)


def generated() -> dict[Path, str]:
    boards = {
        "model-quality": _model_quality(),
        "numbers": _numbers(),
        "pipeline-health": _pipeline_health(),
    }
    encoder = JSONEncoder(sort_keys=True, indent=2)
    return {FOLDER / f"{name}.json": encoder.encode(b.build()) + "\n" for name, b in boards.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
