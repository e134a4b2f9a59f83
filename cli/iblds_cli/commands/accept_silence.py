"""`iblds accept-silence` lets a job give default labels again, although no labels arrive."""

import click

from iblds.job.gap_reports import describe
from iblds.kafka.settings import KafkaSettings
from iblds_cli.command import Command
from iblds_cli.control import with_timeout
from iblds_cli.options import options_from
from iblds_cli.output import print_note
from iblds_cli.running import connect
from iblds_consumers.control.silence import accept_missing_labels


@click.command("accept-silence", cls=Command, example="iblds accept-silence job.toml")
@with_timeout
@options_from(KafkaSettings, "kafka")
def accept_silence(timeout: float, kafka: KafkaSettings) -> None:
    """Declare that the labels which `iblds status` reports as missing do not exist.

    The waiting events then get the default label, which cannot be undone. The relay watches the
    labels again once it has learned their new rate.
    """
    gap = accept_missing_labels(connect(kafka), timeout)
    print_note(f"Default labels are given again. The gap was: {describe(gap)}.")
