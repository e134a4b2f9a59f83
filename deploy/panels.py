"""The parts that every dashboard is made of: queries, panels, and the board around them."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.models.common import DataSourceRef, LegendDisplayMode, LegendPlacement
from grafana_foundation_sdk.models.dashboard import (
    DashboardLinkType,
    VariableOption,
    VariableRefresh,
)

EACH = "{{stream}} {{learner}}"
_PROMETHEUS = DataSourceRef(type_val="prometheus", uid="prometheus")
_CHOSEN = 'stream=~"$stream", learner=~"$learner"'


def now(series: str, where: str = "", by: str = "stream, learner") -> str:
    """Aggregated, because a stream's series move from worker to worker."""
    return f"max by ({by}) ({_chosen(series, where)})"


def rate(series: str, where: str = "", by: str = "stream, learner") -> str:
    return f"sum by ({by}) (rate({_chosen(series, where)}[$__rate_interval]))"


def worker_rate(series: str, by: str = "consumer") -> str:
    return f"sum by ({by}) (rate(iblds_{series}[$__rate_interval]))"


def percentiles(histogram: str) -> dict[str, str]:
    buckets = worker_rate(f"{histogram}_bucket", by="le")
    return {f"p{share}": f"histogram_quantile(0.{share}, {buckets})" for share in (50, 99)}


def panel(question: str, reading: str, unit: str, queries: Mapping[str, str]) -> timeseries.Panel:
    """`reading` tells how to read the answer. The queries are by their legends."""
    legend = common.VizLegendOptions().show_legend(True).calcs([])
    legend.display_mode(LegendDisplayMode.LIST).placement(LegendPlacement.BOTTOM)
    made = timeseries.Panel().title(question).description(reading).unit(unit).legend(legend)
    for letter, (name, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        made.with_target(prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(name))
    return made.datasource(_PROMETHEUS).span(12).height(8).min(0)


def board(name: str, panels: Sequence[timeseries.Panel], *, by_stream: bool) -> dashboard.Dashboard:
    made = dashboard.Dashboard(f"iblds: {name.replace('-', ' ')}").uid(f"iblds-{name}")
    others = dashboard.DashboardLink("iblds").type(DashboardLinkType.DASHBOARDS).tags(["iblds"])
    made.tags(["iblds"]).refresh("5s").time("now-15m", "now")
    made.link(others.keep_time(True).include_vars(True))
    for number, own in enumerate(panels, 1):
        made.with_panel(own.id(number))
    if by_stream:
        made.with_variable(_variable("stream")).with_variable(_variable("learner"))
        made.annotation(_alarms())
    return made


def _chosen(series: str, where: str) -> str:
    return f"iblds_{series}{{{_CHOSEN}{where and ', '}{where}}}"


def _variable(label: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .datasource(_PROMETHEUS)
        .query(f"label_values(iblds_examples_total, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .current(VariableOption(selected=True, text="All", value="$__all"))
        .multi(True)
        .include_all(True)
        .all_value(".+")
    )


def _alarms() -> dashboard.AnnotationQuery:
    return (
        dashboard.AnnotationQuery()
        .name("Alarms")
        .datasource(_PROMETHEUS)
        .enable(True)
        .icon_color("orange")
        .expr(f"{rate('alarms_total')} > 0")
        .title_format("The errors rose on {{stream}}")
        .text_format("Learner: {{learner}}")
        .tag_keys("stream,learner")
    )
