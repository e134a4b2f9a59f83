"""Writes the reference parts of the docs from the code, so that they stay true."""

from collections import defaultdict
from dataclasses import fields
from pathlib import Path
from typing import get_args

import click

from iblds.evaluation.statistics import all_series
from iblds.learners.registry import LEARNERS, find_factory
from iblds_cli.options import all_commands, options_of

DOCS = Path(__file__).parent.parent / "docs"
_SERIES_HEADING = "| series | further label | meaning |\n| --- | --- | --- |\n"
_INTRODUCTION = """\
# Settings

`make generate` writes this page from the code.

An option comes from the command line, else from a variable, else from a TOML file:

```text
iblds learn --max-streams 500
IBLDS_MAX_STREAMS=500 iblds learn
iblds learn --config iblds.toml
```

```toml
bootstrap_servers = "kafka:9092"  # for every command that has the option

[learn]                           # for one command
max_streams = 500
```
"""


def generated() -> dict[Path, str]:
    settings = "\n".join([_INTRODUCTION, *_option_tables(), *_learner_tables()])
    return {DOCS / "settings.md": settings, DOCS / "metrics.md": _with_series(DOCS / "metrics.md")}


def _with_series(page: Path) -> str:
    before, heading, rest = page.read_text("utf-8").partition(_SERIES_HEADING)
    rows = [
        f"| `iblds_{name}` | {series.label or ''} | {series.description} |\n"
        for name, series in all_series().items()
    ]
    return before + heading + "".join(rows) + rest[rest.index("| `iblds_unexported_streams`") :]


def _option_tables() -> list[str]:
    users: dict[str, list[str]] = defaultdict(list)
    for name, command in all_commands():
        for option in options_of(command):
            choices = option.type.choices if isinstance(option.type, click.Choice) else ()
            default = None if option.is_flag else option.to_info_dict()["default"]
            flags = ", ".join(option.opts + option.secondary_opts)
            if name.split()[0] not in (
                own := users[_row(flags, default, option.help or "", choices)]
            ):
                own.append(name.split()[0])
    groups: dict[str, list[str]] = defaultdict(list)
    for row, names in users.items():
        groups[", ".join(f"`{name}`" for name in names)].append(row)
    return ["## Commands\n", *(_table(names, "option", rows) for names, rows in groups.items())]


def _learner_tables() -> list[str]:
    tables = ["## Learners\n\nSettings follow the name, as in `--learner window:size=200,k=1`.\n"]
    for name in LEARNERS:
        if not hasattr(kind := find_factory(name), "settings_type"):
            continue
        rows = [
            _row(field.name, field.default, field.metadata["description"], get_args(field.type))
            for field in fields(kind.settings_type)
        ]
        tables.append(_table(f"`{name}`", "setting", rows))
    return tables


def _row(name: str, default: object, meaning: str, choices: object) -> str:
    if isinstance(default, list | tuple):
        default = ",".join(default) or None
    listed = (
        f" One of {' '.join(f'`{c}`' for c in choices)}."
        if isinstance(choices, tuple) and choices
        else ""
    )
    return f"| `{name}` | {'' if default is None else default} | {meaning}{listed} |\n"


def _table(title: str, heading: str, rows: list[str]) -> str:
    return f"### {title}\n\n| {heading} | default | meaning |\n| --- | --- | --- |\n{''.join(rows)}"


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, "utf-8")
