"""Generates the reference tables in the docs from the code, so that they stay accurate."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import get_args

import click

from iblds.learners.registry import LEARNERS, find_factory
from iblds.metrics.statistics import metric_definitions
from iblds_cli.command import all_commands, options_of
from iblds_cli.help import SUBJECTS, subject_of
from iblds_cli.main import COMMANDS

OptionUse = tuple[str, click.Option]
"""An option, with the name of a command that has it."""

_SHARED_OPTIONS_HEADING = "Of several commands"
DOCS = Path(__file__).parent.parent / "docs"
_METRICS_TABLE_HEADER = "| metric | further label | meaning |\n| --- | --- | --- |\n"
_INTRODUCTION = """\
# Settings

`make generate` writes this page from the code.

An option comes from the command line, else from a variable, else from a TOML file:

```text
iblds learn --max-streams 500
IBLDS_MAX_STREAMS=500 iblds learn
iblds learn iblds.toml     # or --config iblds.toml, or IBLDS_CONFIG=iblds.toml
```

```toml
bootstrap_servers = "kafka:9092"  # for every command that has the option

[learn]                           # for one command
max_streams = 500
```

`evaluate`, `init` and `serve` also read a job file's `[relay]` and `[learn]` tables. A job file
is one with a `[relay]` table or an `events_topic`.

`forget` takes `--id`, `--where` and `--stream` from the command line only.
"""


def generated() -> dict[Path, str]:
    """Returns the expected content of each generated page, by path."""
    settings = "\n".join([_INTRODUCTION, *_option_tables(), *_learner_tables()])
    return {
        DOCS / "settings.md": settings,
        DOCS / "metrics.md": _with_metrics_table(DOCS / "metrics.md"),
    }


def _with_metrics_table(page: Path) -> str:
    before, heading, rest = page.read_text("utf-8").partition(_METRICS_TABLE_HEADER)
    rows = [
        f"| `iblds_{name}` | {series.label or ''} | {series.description} |\n"
        for name, series in metric_definitions().items()
    ]
    return before + heading + "".join(rows) + rest[rest.index("| `iblds_unexported_streams`") :]


def _option_tables() -> list[str]:
    """Returns the option tables, with one row for each flag.

    A flag goes under the subject that at least half of its uses have. Otherwise it goes under its
    only command, or with the options that several commands share.
    """
    uses: dict[str, list[OptionUse]] = defaultdict(list)
    for name, command in all_commands():
        for option in options_of(command):
            uses[option.opts[0]].append((name, option))
    sections: dict[str, list[list[OptionUse]]] = {
        heading: [] for heading in (*SUBJECTS.values(), _SHARED_OPTIONS_HEADING)
    }
    for flag_uses in uses.values():
        ((subject, count),) = Counter(subject_of(option) for _, option in flag_uses).most_common(1)
        fallback_title = (
            _format_commands(flag_uses)
            if len(_command_names(flag_uses)) == 1
            else _SHARED_OPTIONS_HEADING
        )
        title = subject if subject and count >= len(flag_uses) / 2 else fallback_title
        sections.setdefault(title, []).append(flag_uses)
    return ["## Options\n", *(_section(title, flags) for title, flags in sections.items())]


def _section(title: str, flags: list[list[OptionUse]]) -> str:
    """Renders one table. The most common set of commands is named once, above the table."""
    ((common_commands, _),) = Counter(_format_commands(uses) for uses in flags).most_common(1)
    common_commands = "" if title == _SHARED_OPTIONS_HEADING else common_commands
    rows = []
    for uses in flags:
        uses_by_meaning = defaultdict(list)
        for use in uses:
            uses_by_meaning[_meaning_of(use[1])].append(use)
        seen = Counter(
            name for same_uses in uses_by_meaning.values() for name in _command_names(same_uses)
        )
        differing = [name for name, count in seen.items() if count > 1]
        cells = []
        for meaning, same_uses in sorted(uses_by_meaning.items(), key=lambda item: -len(item[1])):
            commands = _format_commands(same_uses, differing)
            cells.append(meaning if commands == common_commands else f"{commands}: {meaning}")
        names = ", ".join(uses[0][1].opts + uses[0][1].secondary_opts)
        rows.append(f"| `{names}` | {'<br>'.join(cells)} |\n")
    intro = (
        ""
        if common_commands in ("", title)
        else f"For {common_commands}, unless others are named.\n\n"
    )
    return f"### {title}\n\n{intro}| option | meaning |\n| --- | --- |\n{''.join(rows)}"


def _command_names(uses: list[OptionUse], with_subcommands: Sequence[str] = ()) -> list[str]:
    names = (
        command if command.split()[0] in with_subcommands else command.split()[0]
        for command, _ in uses
    )
    return list(dict.fromkeys(names))


def _format_commands(uses: list[OptionUse], with_subcommands: Sequence[str] = ()) -> str:
    commands = _command_names(uses, with_subcommands)
    return (
        "all"
        if len(commands) == len(COMMANDS)
        else ", ".join(f"`{command}`" for command in commands)
    )


def _meaning_of(option: click.Option) -> str:
    choices = option.type.choices if isinstance(option.type, click.Choice) else ()
    default = None if option.is_flag else option.to_info_dict()["default"]
    return _described(option.help or "", default, choices)


def _learner_tables() -> list[str]:
    tables = ["## Learners\n\nSettings follow the name, as in `--learner window:size=200,k=1`.\n"]
    for name in LEARNERS:
        if not hasattr(factory := find_factory(name), "settings_type"):
            continue
        rows = [
            f"| `{field.name}` | "
            f"{_described(field.metadata['description'], field.default, get_args(field.type))} |\n"
            for field in fields(factory.settings_type)
        ]
        tables.append(f"### `{name}`\n\n| setting | meaning |\n| --- | --- |\n{''.join(rows)}")
    return tables


def _described(meaning: str, default: object, choices: Sequence[object]) -> str:
    if isinstance(default, list | tuple):
        default = ",".join(default) or None
    if choices:
        meaning += f" One of {' '.join(f'`{choice}`' for choice in choices)}."
    return meaning if default is None else f"{meaning} Default: `{default}`."


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
