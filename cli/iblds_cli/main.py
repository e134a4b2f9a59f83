"""The entry point. A command's module is imported only when that command runs."""

import io
import os
import sys
from importlib import import_module

import click

from iblds.errors import IbldsError, printable

_COMMANDS_BY_HEADING = {
    "Try it": {
        "demo": "Run the whole pipeline on sample data, with a live view.",
        "evaluate": "Backtest a job, or evaluate learners on a file or data set.",
        "reproduce": "Reproduce the tables and figures of the two IBL-DS papers.",
        "broker": "Run a local Apache Kafka broker.",
        "produce": "Publish examples from a file or data set to Kafka.",
    },
    "Run a job": {
        "init": "Write a job file from a sample of your topics.",
        "run": "Run all stages of a job.",
        "query": "Ask a stream's model for a prediction.",
    },
    "Run the stages separately": {
        "topics": "Create or check the Kafka topics.",
        "relay": "Run a worker that joins your events with their labels.",
        "learn": "Run a worker that learns from examples and answers queries.",
        "metrics": "Run a worker that turns scores into Prometheus metrics.",
        "serve": "Run an HTTP gateway for queries, examples and labels.",
    },
    "Monitor and manage": {
        "status": "Show the status of each stage, and any problems.",
        "explain": "Show why a past event got its answer.",
        "promote": "Make another learner the one that answers queries.",
        "state": "Inspect, replace and roll back models.",
        "accept-silence": "Give default labels again, although no labels arrive.",
        "forget": "Erase the data of an id or a customer from every learner.",
        "dead-letters": "List the rejected records in the dead-letter queue.",
    },
}
COMMANDS = [name for commands in _COMMANDS_BY_HEADING.values() for name in commands]


class _LazyGroup(click.Group):
    """A command group that imports each command on demand and lists the commands by purpose."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, commands in _COMMANDS_BY_HEADING.items():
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
    """Online machine learning on Kafka: models that keep learning as your data changes.

    To see it work, run `iblds demo`. For your own topics, start with `iblds init` and `iblds run`.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Our matrices are too small to gain from BLAS threads, and idle threads waste CPU time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        iblds(prog_name="iblds")
    except Exception as error:
        message = _user_error_message(error)
        if message is None:
            raise
        from iblds.kafka.settings import redacted

        click.echo(f"iblds: {printable(redacted(message))}", err=True)
        sys.exit(1)


def _user_error_message(error: Exception) -> str | None:
    """Returns a one-line message for an error that the user can fix, or None for a bug."""
    if isinstance(error, IbldsError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if type(error).__name__ == "KafkaException":  # by name: importing it would slow every start
        return f"Kafka: {error.args[0].str()}"
    return None
