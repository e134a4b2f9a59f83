"""`iblds state history` lists a stream's restore points, and `state rollback` goes back."""

import json

import click

from iblds.errors import ClusterError, InvalidInputError, SettingsError, quoted
from iblds.evaluation.reports.terminal import print_table, text_table
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import LEARNER, METRICS
from iblds_cli.command import Command
from iblds_cli.control import report, state_admin_for, with_timeout
from iblds_cli.options import options_from, with_json
from iblds_cli.output import print_note
from iblds_cli.running import connect
from iblds_cli.times import format_time, parse_time_ms
from iblds_consumers.control.rollback import RollbackPlanner
from iblds_consumers.control.sender import NO_WORKER, CommandSender
from iblds_consumers.runtime.group.discovery import learners_of


@click.command(cls=Command, example="iblds state history payments")
@click.argument("stream")
@click.option("--name", default=LEARNER, help="The name of the learner.")
@with_json
@options_from(KafkaSettings, "kafka")
def history(stream: str, name: str, as_json: bool, kafka: KafkaSettings) -> None:
    """List the restore points of STREAM. You can roll back to any time after the first one."""
    if name == METRICS:
        raise SettingsError(
            "the metrics consumer has no models to roll back: give a learner's --name"
        )
    cluster = connect(kafka)
    points = RollbackPlanner(cluster, name, state_admin_for(cluster, name).find(stream)).points()
    rows = [
        {"time": format_time(point.time_ms), "point": point.kind, "offset": point.offset}
        for point in points
    ]
    if as_json:
        click.echo(json.dumps(rows))
    else:
        print_table(text_table(list(rows[0]), (list(row.values()) for row in rows), left=2))


@click.command(cls=Command, example="iblds state rollback payments --skip 3h..2h")
@click.argument("stream")
@click.option(
    "--to", help="The time to roll back to: an ISO time, or a duration before now such as 2h."
)
@click.option(
    "--skip",
    help="A time range FROM..TO, such as 3h..2h. Its examples are undone, and later ones are kept.",
)
@with_timeout
@options_from(KafkaSettings, "kafka")
def rollback(
    stream: str, to: str | None, skip: str | None, timeout: float, kafka: KafkaSettings
) -> None:
    """Undo what every learner has learned from STREAM since a time, or within a time range."""
    first_ms, last_ms = _skipped_range_ms(to, skip)
    cluster = connect(kafka)
    learners = learners_of(cluster)
    stored_by_learner = {
        name: stored
        for name in learners
        if (stored := state_admin_for(cluster, name).look_up(stream))
    }
    if not stored_by_learner:
        raise ClusterError(
            f"no learner has a checkpoint of stream {quoted(stream)}: see `iblds state list`"
        )
    planners = {
        name: RollbackPlanner(cluster, name, stored) for name, stored in stored_by_learner.items()
    }
    first_learner = next(iter(stored_by_learner))
    command = planners[first_learner].rollback(first_ms, last_ms)
    for name, planner in planners.items():
        try:
            planner.check(command)
        except InvalidInputError as error:
            raise InvalidInputError(f"{name}: {error}") from None
    if all(planner.removes_model(command) for planner in planners.values()):
        raise InvalidInputError(
            "the stream had no model then: to discard it, use `iblds state reset`"
        )
    partition = stored_by_learner[first_learner].partition
    sender, is_refused = CommandSender(cluster, kafka.examples, timeout), False
    try:
        results = sender.send(command, [partition], learners)
        is_refused = all(
            result.problem and result.problem != NO_WORKER for result in results.values()
        )
        report(results, "rolled back", "has no model of this stream")
    finally:  # after a timeout the command is in the log, and the learners will carry it out
        if sender.offsets and not is_refused and cluster.has_topic(kafka.entities):
            from iblds_consumers.features.admin import recount_labels

            changes = planners[first_learner].changes(command, sender.offsets[partition])
            if recount_labels(cluster, stream, partition, changes, timeout):
                print_note("relay: those examples' labels no longer count in the entity history")


def _skipped_range_ms(to: str | None, skip: str | None) -> tuple[int, int | None]:
    """Returns the first and last time of the examples to undo. A last time of None means no end."""
    if skip is None:
        if to is None:
            raise SettingsError("give --to WHEN, or --skip FROM..TO")
        return parse_time_ms("--to", to) + 1, None
    start, separator, end = skip.partition("..")
    if not separator:
        raise SettingsError(f"--skip must be FROM..TO, as in 3h..2h, not {quoted(skip)}")
    to_ms = parse_time_ms("--to", to) if to else 0  # parsed first, because `now` advances
    first_ms, last_ms = parse_time_ms("--skip", start), parse_time_ms("--skip", end)
    if first_ms > last_ms:
        raise SettingsError("--skip must name the earlier time first, as in 3h..2h")
    if to_ms > first_ms:
        raise SettingsError("--to lies after the start of --skip: leave it out, or go further back")
    return first_ms, last_ms
