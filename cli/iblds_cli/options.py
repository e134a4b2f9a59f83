"""Builds command-line options from settings dataclasses and from the parts of a `Job`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin

import click
from click.core import ParameterSource

from iblds.job.options import as_names
from iblds_cli.help import SUBJECTS, SubjectOption

if TYPE_CHECKING:
    from iblds.job.definition import Job

LEARNER_HELP = "A name such as hybrid or iblds, NAME:setting=value,... or package.module:factory."
_METAVARS = {"missing": "VALUES", "lookup": "SOURCE:FIELD", "quantiles": "LEVELS"}
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

with_audit_retention = click.option(
    "--audit-retention",
    help="How long `iblds explain` finds an event, or 0 for no audit trail. The default is the "
    "job's last value, or else 62d.",
)


with_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_metrics_port(*, default: int) -> Decorator:
    text = "The port for Prometheus metrics. 0 picks a free port and logs it."
    return click.option("--metrics-port", type=int, default=default, help=text)


def options_from(settings: type[Any], argument: str, without: Collection[str] = ()) -> Decorator:
    """Adds an option for each field, and passes the command one instance as `argument`."""
    return _options([settings], without, argument, lambda values: settings(**values))


def job_from(*parts: type[Any], without: Collection[str] = ()) -> Decorator:
    """Adds the options of these parts of a job, and passes the command one `Job` as `job`."""

    def build(values: dict[str, Any]) -> object:
        from iblds.job.definition import Job

        return Job.from_options(**{name: values[name] for name in values.keys() & given_options()})

    return _options(parts, without, "job", build)


def given_options(*, by_file: bool = True) -> set[str]:
    """Returns the parameters of the running command that do not have their default value."""
    context = click.get_current_context()
    sources = [ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT]
    sources += [ParameterSource.DEFAULT_MAP] * by_file
    return {name for name in context.params if context.get_parameter_source(name) in sources}


def with_fields_from(job: "Job", file_options: Mapping[str, Any]) -> "Job":
    """Returns the job with its fields as another view of the job file has them.

    The relay does not read the [learn] table, so its fields may differ from the whole job's. The
    command line and the environment still win.
    """
    names = vars(job.fields).keys() - given_options(by_file=False)
    return job.with_options(**{name: file_options.get(name) for name in names})


def _options(
    types: Collection[type[Any]],
    without: Collection[str],
    argument: str,
    build: Callable[[dict[str, Any]], object],
) -> Decorator:
    chosen = [(f, kind) for kind in types for f in fields(kind) if f.name not in without]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def with_settings(**given: Any) -> Any:
            values = {field.name: given.pop(field.name) for field, _ in chosen}
            return command(**given, **{argument: build(values)})

        decorated: Callable[..., Any] = with_settings
        for field, kind in reversed(chosen):
            decorated = _option_for(field, SUBJECTS[kind.__name__])(decorated)
        return decorated

    return decorate


class _Names(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """An option's value that holds names with commas between them."""

    name = "names"

    def split_envvar_value(self, rv: str) -> list[str]:
        """Blanks separate names too, but a lookup's path may hold some."""
        return [rv] if ":" in rv else rv.split()

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, ...]:
        return tuple(as_names(value, param.name))


def _option_for(field: Field[Any], subject: str) -> Decorator:
    flag, kind = f"--{field.name.replace('_', '-')}", field.type
    if get_origin(kind) in (UnionType, Union):
        (kind,) = (part for part in get_args(kind) if part is not NoneType)
    common = {"default": field.default, "help": field.metadata["description"]}
    common |= {"cls": SubjectOption, "subject": subject}
    if kind is bool:
        negation = f"/--no-{flag[2:]}" if field.default is None else ""
        return click.option(flag + negation, is_flag=True, **common)
    if get_origin(kind) is tuple:
        common["metavar"] = _METAVARS.get(field.name)
        return click.option(flag, type=_Names(), multiple=True, callback=_flatten, **common)
    if get_origin(kind) is Literal:
        return click.option(flag, type=click.Choice(get_args(kind)), **common)
    return click.option(flag, type=click.Path(path_type=Path) if kind is Path else kind, **common)


def _flatten(ctx: click.Context, param: click.Parameter, groups: Any) -> tuple[str, ...]:
    return tuple(name for group in groups for name in group)
