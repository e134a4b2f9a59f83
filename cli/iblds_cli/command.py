"""The base of every command: it takes options from a job file, the environment and its line."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from iblds.errors import SettingsError, quoted
from iblds.job.options import OptionsFile, is_options_file
from iblds_cli.help import GroupedHelpCommand
from iblds_cli.main import COMMANDS, load_command

_FILE = "iblds.options_file"


class Command(GroupedHelpCommand):
    """The command line wins over `IBLDS_*` variables, and those win over the job file.

    The job file is given in `--config`, in `IBLDS_CONFIG`, or as an argument.
    """

    only_on_command_line: frozenset[str] = frozenset()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config = click.Option(
            ["--config"],
            type=click.Path(path_type=Path),
            is_eager=True,
            expose_value=False,
            callback=self._load_file,
            help="A job file, or any TOML file of options. It may also be given as an argument.",
        )
        self.params.append(config)
        for option in options_of(self):
            if key_of(option) not in self.only_on_command_line:
                option.envvar = f"IBLDS_{key_of(option).upper()}"
            option.show_default = not option.is_flag

    def options_in(self, file: OptionsFile, name: str) -> dict[str, Any]:
        """Returns what the file says to this command: its top level, and the command's table."""
        return file.options_of(name)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        options, *arguments = super().collect_usage_pieces(ctx)
        uses_kafka = "prefix" in map(key_of, options_of(self))
        return [options, *["[JOB.toml]"] * uses_kafka, *arguments]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Treats an argument that names a job file as --config."""
        has_arguments = any(isinstance(param, click.Argument) for param in self.params)
        options, arguments = self._split(ctx, args)
        for index, text in enumerate(args):
            if text in arguments and (is_options_file(text) or not has_arguments):
                changed = [*args[:index], f"--config={text}", *args[index + 1 :]]
                # The same text may also be an option's value, or stand after `--`.
                if len(self._split(ctx, changed)[1]) < len(arguments):
                    if "config" in options:
                        raise click.UsageError(f"give one job file, not also {text}", ctx)
                    return self.parse_args(ctx, changed)
        return super().parse_args(ctx, args)

    def _split(self, ctx: click.Context, args: list[str]) -> tuple[dict[str, Any], list[str]]:
        only_options = click.Command(self.name, params=list(options_of(self)))
        options, arguments, _ = only_options.make_parser(ctx).parse_args(list(args))
        return options, arguments

    def _load_file(self, ctx: click.Context, param: click.Parameter, path: Path | None) -> None:
        if path is None:
            return
        file, name = OptionsFile.read(path), ctx.command_path.split()[1]
        _check_keys(file, "", file.shared, [name, *COMMANDS])
        for table, options in file.tables.items():
            _check_keys(file, table, options, [table])
        ctx.meta[_FILE], chosen = file, self.options_in(file, name)
        ctx.default_map = {
            str(option.name): _as_typed(value, option, path)
            for option in options_of(self)
            if option.envvar and (value := chosen.get(key_of(option))) is not None
        }


class WholeJobCommand(Command):
    """A command that also takes its options from a job file's [relay] and [learn] tables."""

    def options_in(self, file: OptionsFile, name: str) -> dict[str, Any]:
        return file.options_with_job(name)


class Group(click.Group):
    """A group of commands, such as `iblds state`."""

    command_class = Command


def options_file() -> OptionsFile | None:
    """Returns the file that the running command was given."""
    return click.get_current_context().meta.get(_FILE)


def has_job_file() -> bool:
    return (file := options_file()) is not None and file.is_job


def options_of(command: click.Command) -> list[click.Option]:
    return [param for param in command.params if isinstance(param, click.Option)]


def key_of(option: click.Option) -> str:
    return option.opts[0].removeprefix("--").replace("-", "_")


def all_commands(names: Iterable[str] = COMMANDS) -> Iterator[tuple[str, click.Command]]:
    for name in names:
        command = load_command(name)
        if isinstance(command, click.Group):
            yield from ((f"{name} {word}", child) for word, child in command.commands.items())
        else:
            yield name, command


def _check_keys(file: OptionsFile, table: str, keys: Collection[str], names: list[str]) -> None:
    """Refuses a key that none of the named commands has."""
    unknown = list(keys)
    # Each command that is looked at must be imported, so the search ends as soon as it can.
    for _, command in all_commands(name for name in names if name in COMMANDS and unknown):
        known = set(map(key_of, options_of(command)))
        unknown[:] = [key for key in unknown if key not in known]
    if unknown:
        place = f" in [{table}]" if table else ""
        raise SettingsError(f"{file.path}: there is no option {quoted(unknown[0])}{place}")


def _as_typed(value: object, option: click.Option, path: Path) -> object:
    """Returns a value as text, which click then checks. But 1e6 may stand for an integer."""
    if isinstance(value, list) and not option.multiple:
        raise SettingsError(f"{path}: {key_of(option)} takes one value, not a list")
    if isinstance(value, float) and value.is_integer() and "integer" in option.type.name:
        return int(value)
    texts = list(map(str, value if isinstance(value, list) else [value]))
    return texts if option.multiple else texts[0]
