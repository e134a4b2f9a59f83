"""Helpers for commands that steer running workers: their options, and their results."""

from collections.abc import Mapping

import click

from iblds.errors import ClusterError, SettingsError
from iblds.kafka.cluster import Cluster
from iblds.kafka.topics import METRICS, RELAY
from iblds.metrics.comparison import Comparison
from iblds.settings import check_name
from iblds_cli.output import print_note
from iblds_cli.running import make_working_folder_importable
from iblds_consumers.control.sender import CommandResult
from iblds_consumers.control.state_admin import StateAdmin
from iblds_consumers.runtime.settings import ConsumerRole

with_timeout = click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6),
    default=120.0,
    help="Seconds to wait for running workers to carry out the command.",
)


def _importable(ctx: click.Context, param: click.Parameter, spec: str | None) -> str | None:
    if spec:
        make_working_folder_importable()
    return spec


with_own_model = click.option(
    "--learner",
    "own_model",
    callback=_importable,
    help="The package.module:factory of your own model, which may then be imported to rebuild it.",
)


def state_admin_for(cluster: Cluster, name: str) -> StateAdmin:
    """Returns the `StateAdmin` for the state of the named learner or of the metrics consumer."""
    check_name("name", name)
    if name == RELAY:
        raise SettingsError(
            "the relay has no streams: to start it from scratch, use another --prefix"
        )
    names = cluster.settings
    return StateAdmin(
        cluster, ConsumerRole(name, names.scores if name == METRICS else names.examples)
    )


def report(
    results: Mapping[str, CommandResult],
    changed_message: str,
    unchanged_message: str,
    *,
    needs_change: bool = True,
) -> None:
    """Prints each consumer's result, and raises if any consumer reported a problem.

    `changed_message` may contain a placeholder for the number of changed streams. With
    `needs_change`, it also raises if no consumer changed any.
    """
    for name, (changed, problem) in results.items():
        if changed or not problem:
            print_note(
                f"{name}: {changed_message.format(changed) if changed else unchanged_message}"
            )
    if problems := [
        f"{name}: {result.problem}" for name, result in results.items() if result.problem
    ]:
        raise ClusterError(". ".join(problems))
    if not results:
        raise ClusterError(
            "no worker took the command, because no learner has run under this --prefix"
        )
    if needs_change and not any(result.changed for result in results.values()):
        raise ClusterError("nothing was changed, as no worker has that stream")


def format_comparison(comparison: Comparison) -> str:
    """Describes a challenger's comparison with the champion, as a phrase that can follow "is"."""
    preposition = "from" if comparison.verdict.startswith("not") else "than"
    unit = "answers before their labels" if comparison.is_of_served_answers else "examples"
    return (
        f"{comparison.verdict} {preposition} the champion: {comparison.measure} "
        f"{comparison.challenger:.4g} against {comparison.champion:.4g} "
        f"on {comparison.examples:,} {unit} (95% interval of the difference: "
        f"{comparison.lower:+.2g} to {comparison.upper:+.2g})"
    )
