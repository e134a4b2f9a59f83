import base64
import json
from dataclasses import asdict

import click

from iblds.errors import printable, quoted
from iblds.kafka.dead_letters import read_dead_letters
from iblds.kafka.settings import KafkaSettings
from iblds_cli.options import Command, options_from
from iblds_cli.running import connect


@click.command("dead-letters", cls=Command)
@click.option(
    "--json", "as_json", is_flag=True, help="One object a line, with the bytes in base64."
)
@options_from(KafkaSettings, "kafka")
def dead_letters(as_json: bool, kafka: KafkaSettings) -> None:
    """List refused records with their positions and reasons."""
    for letter in read_dead_letters(connect(kafka)):
        if as_json:
            click.echo(json.dumps(asdict(letter), default=lambda b: base64.b64encode(b).decode()))
        else:
            place = f"{letter.topic}[{letter.partition}]@{letter.offset}"
            content = f"key {quoted(letter.key)}, value {quoted(letter.value)}"
            click.echo(printable(f"{place} ({letter.consumer}): {letter.reason}; {content}"))
