"""The entry point. A command's module is imported only when that command runs."""

import io
import os
import sys
from importlib import import_module

import click

from iblds.errors import IbldsError, printable

_BY_PURPOSE = {
    "Try it": {
        "demo": "Run the whole pipeline, with a live view.",
        "evaluate": "Test-then-train on a source, with no Kafka.",
        "reproduce": "Reproduce the tables and figures of both papers.",
        "broker": "Run Apache Kafka on loopback.",
        "produce": "Publish a source as a stream of examples.",
    },
    "Run a job": {
        "init": "Write a job file from a sample of your topics.",
        "run": "Run all stages of a job.",
        "query": "Ask a stream's model.",
    },
    "Run its stages apart": {
        "topics": "Create or check the topics.",
        "relay": "Run a worker that joins your events and labels, for the learner.",
        "learn": "Run a worker that learns examples and answers queries.",
        "metrics": "Run a worker that turns scores into Prometheus series.",
        "serve": "Answer queries, and take examples and labels, over HTTP.",
    },
    "See and steer": {
        "status": "Show each stage, and what is wrong.",
        "promote": "Let another learner answer the queries.",
        "state": "Inspect, replace and roll back models.",
        "forget": "Erase an id or a customer from every learner.",
        "dead-letters": "List refused records with their reasons.",
    },
}
COMMANDS = [name for commands in _BY_PURPOSE.values() for name in commands]


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, commands in _BY_PURPOSE.items():
            with formatter.section(heading):
                formatter.write_dl(list(commands.items()))


def load_command(name: str) -> click.Command:
    module = name.replace("-", "_")
    command: click.Command = getattr(import_module(f"iblds_cli.commands.{module}"), module)
    return command


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="iblds")
def iblds() -> None:
    """Models for changing data streams that keep themselves current, on Kafka.

    For your own topics, start with `iblds init` and `iblds run`.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Our linear algebra is tiny, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        iblds(prog_name="iblds")
    except Exception as error:
        problem = _problem(error)
        if problem is None:
            raise
        from iblds.kafka.settings import redacted

        click.echo(f"iblds: {printable(redacted(problem))}", err=True)
        sys.exit(1)


def _problem(error: Exception) -> str | None:
    """One line for a failure that the user can mend; None for a bug."""
    if isinstance(error, IbldsError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if type(error).__name__ == "KafkaException":  # by name: importing it would slow every start
        return f"Kafka: {error.args[0].str()}"
    return None
