"""`iblds promote` makes a learner the champion, which answers the queries."""

import click

from iblds.errors import IbldsError
from iblds.kafka.cluster import Cluster
from iblds.kafka.settings import KafkaSettings
from iblds.metrics.comparison import MIN_EXAMPLES
from iblds_cli.command import Command
from iblds_cli.control import format_comparison, with_timeout
from iblds_cli.options import options_from
from iblds_cli.output import print_note
from iblds_cli.running import connect
from iblds_consumers.control.promotion import (
    champions_among,
    find_learner,
    make_champion,
    metrics_name_of,
)
from iblds_consumers.control.status.gathering import recent_losses
from iblds_consumers.runtime.group.discovery import learners_of
from iblds_consumers.runtime.state.metadata import read_metadata


@click.command(cls=Command, example="iblds promote challenger --if-better")
@click.argument("name")
@click.option(
    "--if-better",
    is_flag=True,
    help="Promote only if NAME is significantly better than the current champion.",
)
@with_timeout
@options_from(KafkaSettings, "kafka")
def promote(name: str, if_better: bool, timeout: float, kafka: KafkaSettings) -> None:
    """Make the learner NAME the champion, which answers the queries.

    All other learners become shadows, which keep learning but serve no answers. The learner that
    was started without --name is called `learner`.
    """
    cluster = connect(kafka)
    learners, metadata = learners_of(cluster), read_metadata(cluster)
    name = find_learner(name, learners, metadata)
    champions = [champion for champion in champions_among(learners, metadata) if champion != name]
    if if_better and champions:
        _require_lead(
            cluster,
            metrics_name_of(name, metadata),
            metrics_name_of(champions[0], metadata),
        )
    make_champion(cluster, name, timeout)
    print_note(f"{name} answers the queries now")


def _require_lead(cluster: Cluster, challenger: str, champion: str) -> None:
    """Raises unless the challenger's recent loss is significantly lower than the champion's."""
    losses = recent_losses(cluster, [challenger, champion])
    if (comparison := losses[challenger].compare_with(losses[champion])) is None:
        raise IbldsError(
            f"{challenger} was not promoted: it shares fewer than {MIN_EXAMPLES} recent "
            "scored answers with the champion: wait until it has caught up, or for more labels"
        )
    if comparison.verdict != "better":
        raise IbldsError(f"{challenger} was not promoted: it is {format_comparison(comparison)}")
    print_note(f"{challenger} is {format_comparison(comparison)}")
