"""Builds panels and dashboards with the Grafana SDK."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.models.common import DataSourceRef, LegendDisplayMode, LegendPlacement
from grafana_foundation_sdk.models.dashboard import (
    DashboardLinkType,
    VariableOption,
    VariableRefresh,
)

from deploy.queries import (
    rate,
)

Control = TypeVar("Control", dashboard.DashboardLink, dashboard.AnnotationQuery)

_PROMETHEUS = DataSourceRef(type_val="prometheus", uid="prometheus")


def panel(
    question: str, description: str, unit: str, queries: Mapping[str, str]
) -> timeseries.Panel:
    """Builds a time series panel. `queries` maps each legend to its PromQL expression."""
    legend = common.VizLegendOptions().show_legend(True).calcs([])
    legend.display_mode(LegendDisplayMode.LIST).placement(LegendPlacement.BOTTOM)
    builder = timeseries.Panel().title(question).description(description).unit(unit).legend(legend)
    for letter, (name, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        builder.with_target(
            prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(name)
        )
    return builder.datasource(_PROMETHEUS).span(12).height(8).min(0)


def build_dashboard(
    name: str, panels: Sequence[timeseries.Panel], *, by_stream: bool
) -> dashboard.Dashboard:
    """Builds a dashboard. `by_stream` adds stream and learner filters, and alarm annotations."""
    builder = dashboard.Dashboard(f"iblds: {name.replace('-', ' ')}").uid(f"iblds-{name}")
    links = dashboard.DashboardLink("iblds").type(DashboardLinkType.DASHBOARDS).tags(["iblds"])
    builder.tags(["iblds"]).refresh("5s").time("now-15m", "now")
    builder.link(_outside_menu(links.keep_time(True).include_vars(True)))
    for number, item in enumerate(panels, 1):
        builder.with_panel(item.id(number))
    if by_stream:
        builder.with_variable(_variable("stream")).with_variable(_variable("learner"))
        builder.annotation(_outside_menu(_alarms()))
    return builder


def _outside_menu(builder: Control) -> Control:
    """Removes the SDK's default placement, a menu that some releases of Grafana do not draw."""
    builder.build().placement = None  # type: ignore[assignment]
    return builder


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
