"""Lays out `--help`: an example first, then the main options, then the rest by subject."""

from collections import defaultdict
from typing import Any

import click

MAIN, OTHER = "Main options", "Other options"
# Maps the name of a settings class to the heading of its options. Headings appear in this order.
SUBJECTS = {
    "GatewaySettings": "The gateway",
    "Inputs": "Your topics",
    "Fields": "Fields",
    "Enrichment": "Fields",
    "LabelSettings": "Late labels",
    "TargetSpec": "The target",
    "Decision": "The decision",
    "PublishSettings": "Publishing",
    "PaymentSettings": "Simulated payments",
    "StreamOptions": "Sources",
    "FileOptions": "Files",
    "KafkaSettings": "Kafka",
    "TopicOptions": "New topics",
    "GroupSettings": "Workers",
    "WorkerSettings": "Workers",
    "Limits": "Limits",
    "MessageLimits": "Limits",
    "WaitingLimits": "Limits",
    "LogSettings": "Logs",
}


class SubjectOption(click.Option):
    """An option that `--help` lists under the heading `subject`."""

    def __init__(self, *args: Any, subject: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.subject = subject


def subject_of(option: click.Parameter) -> str | None:
    return option.subject if isinstance(option, SubjectOption) else None


class GroupedHelpCommand(click.Command):
    """A command whose help shows an example and groups the options under headings."""

    def __init__(self, *args: Any, example: str, main_options: str = "", **kwargs: Any) -> None:
        """By default, the `main_options` are the options that have no subject."""
        super().__init__(*args, **kwargs)
        self.example, self.main_options = example, main_options.split()

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write(f"  {self.example}\n")
        sections = defaultdict(list)
        for option in sorted(self.get_params(ctx), key=self._rank):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                sections[self._heading(option)].append(row)
        for heading in dict.fromkeys([MAIN, *SUBJECTS.values(), OTHER]):
            if heading in sections:
                with formatter.section(heading):
                    formatter.write_dl(sections[heading])

    def _rank(self, option: click.Parameter) -> int:
        return [*self.main_options, option.opts[0]].index(option.opts[0])

    def _heading(self, option: click.Option) -> str:
        if option.opts[0] in self.main_options:
            return MAIN
        # Only --config and --help pass no value to the command, and neither is a main option.
        return subject_of(option) or (
            MAIN if option.expose_value and not self.main_options else OTHER
        )
