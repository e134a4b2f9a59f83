"""Options that every command with a learner shares."""

from typing import get_args

import click

from iblds.core.model import TaskKind

LEARNER_HELP = "NAME, NAME:setting=value,... or package.module:factory."

task_option = click.option(
    "--task",
    type=click.Choice(get_args(TaskKind)),
    default="classification",
    help="Predict a class or a number. Numbers need a model of your own.",
)
