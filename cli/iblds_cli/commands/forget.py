"""`iblds forget` erases matching data from the learners and the relay."""

from typing import cast

import click

from iblds.core.erasure import Erasure
from iblds.errors import SettingsError, quoted
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import RELAY
from iblds_cli.command import Command
from iblds_cli.control import report, with_timeout
from iblds_cli.options import options_from
from iblds_cli.output import print_note
from iblds_cli.running import connect
from iblds_consumers.control.commands import Forget
from iblds_consumers.control.erasure_checks import check_erasure
from iblds_consumers.control.erasure_secrets import current_secret
from iblds_consumers.control.relay_erasure import send_erasure_to_relays
from iblds_consumers.control.sender import CommandSender
from iblds_consumers.relay.worker.progress_store import stored_identity
from iblds_consumers.runtime.group.discovery import consumers_with_changelogs, learners_of

_MAX_TERMS = 10_000


class _ForgetCommand(Command):
    """A command that takes what to erase from the command line only.

    In a job file and in environment variables, `id` and `stream` have other meanings.
    """

    only_on_command_line = frozenset({"id", "where", "stream"})


@click.command(cls=_ForgetCommand, example="iblds forget --where customer=C17")
@click.option(
    "--id", "ids", multiple=True, help="The id of an example or event to erase. Repeatable."
)
@click.option(
    "--where",
    "conditions",
    multiple=True,
    help="Erase the examples in which a feature has a value, given as FIELD=VALUE. Repeatable.",
)
@click.option(
    "--stream", help="Search only this stream, which is faster if there are many streams."
)
@with_timeout
@options_from(KafkaSettings, "kafka")
def forget(
    ids: tuple[str, ...],
    conditions: tuple[str, ...],
    stream: str | None,
    timeout: float,
    kafka: KafkaSettings,
) -> None:
    """Erase the data that matches any --id or --where from every learner and from the relay.

    It fails if nothing matches, or if nothing that is stored has a field of --where.
    """
    if not 0 < len(ids) + len(conditions) <= _MAX_TERMS:
        raise SettingsError(f"give --id ID or --where FIELD=VALUE, up to {_MAX_TERMS:,} times")
    values, cluster = list(map(_field_and_value, conditions)), connect(kafka)
    partitions = range(cluster.require(kafka.examples).partitions)
    erasure = Erasure.of(ids, values, current_secret(cluster))
    # The relay erases first, so that it sends no matching example after the learners' command.
    if has_relay := RELAY in consumers_with_changelogs(cluster):
        send_erasure_to_relays(cluster, erasure.without_secret(), stream, timeout)
    entity_fields, entity_rows = set[str](), cast(int | None, 0)
    if has_relay and cluster.has_topic(kafka.entities):
        from iblds_consumers.features.admin import erase_entities

        entity_fields, entity_rows = erase_entities(cluster, stream, ids, values, timeout)
    if entity_rows is None:
        print_note("relay: none is running, and the next erases the entity history at its start")
    elif entity_rows:
        print_note(f"relay: erased {entity_rows:,} row(s) of the entity history")
    sender, learners = CommandSender(cluster, kafka.examples, timeout), learners_of(cluster)
    results = sender.send(Forget(stream, erasure.without_secret()), partitions, learners)
    report(results, "erased from {:,} stream(s)", "nothing matched", needs_change=False)
    has_changed = entity_rows != 0 or any(result.changed for result in results.values())
    # A match shows that the only field is spelled right, even if no stored data has it any more.
    is_proven = has_changed and len(erasure.fields) == 1 and not ids
    if not is_proven and not (has_changed and erasure.fields <= entity_fields):
        check_erasure(cluster, erasure, stream, learners, has_changed_a_learner=has_changed)
    if has_relay:
        print_note(
            "relay: waiting events that match will not be learned, and no match is explained"
        )
    if has_relay and (lookups := stored_identity(cluster).get("lookup")):
        print_note(f"relay: your tables are unchanged, so delete any such row there: {lookups}")


def _field_and_value(condition: str) -> tuple[str, str]:
    field, _, value = condition.partition("=")
    if not field.strip() or not value:
        raise SettingsError(f"--where must be FIELD=VALUE, not {quoted(condition)}")
    return field.strip(), value
