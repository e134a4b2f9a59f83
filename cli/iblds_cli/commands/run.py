"""`iblds run` runs all stages of a job as child processes."""

import logging
import os
from dataclasses import asdict
from typing import Any

import click
from click.core import ParameterSource

from iblds.errors import SettingsError
from iblds.job.definition import JOB_OPTIONS, JOB_PARTS, Job
from iblds.job.identity import check_same_job
from iblds.job.options import OptionsFile
from iblds.kafka.settings import KafkaSettings
from iblds.kafka.topics import LEARNER, METRICS, create_relay_topics, create_topics
from iblds_cli.blocking import check_declares_blocking
from iblds_cli.children import ChildProcesses
from iblds_cli.command import Command, has_job_file, key_of, options_file, options_of
from iblds_cli.logs import LogSettings
from iblds_cli.lookups import check_lookups
from iblds_cli.main import load_command
from iblds_cli.options import (
    LEARNER_HELP,
    given_options,
    job_from,
    options_from,
    with_audit_retention,
    with_fields_from,
)
from iblds_cli.running import connect, end_with_parent, stop_on_signals
from iblds_cli.topic_options import TopicOptions
from iblds_consumers.control.restarts import RestartLog
from iblds_consumers.relay.worker.progress_store import stored_identity

log = logging.getLogger(__name__)

_STAGES = {"learner": "learn", "metrics consumer": "metrics", "relay": "relay"}
_GATEWAY = {"gateway": "serve"}
_CHECK_SECONDS = 0.5


class _RunCommand(Command):
    """A command that reads the job from the file, and leaves other options to their stages."""

    def options_in(self, file: OptionsFile, name: str) -> dict[str, Any]:
        job = {key: value for key, value in file.job_options().items() if key in JOB_OPTIONS}
        return file.options_of(name) | job


@click.command(
    cls=_RunCommand,
    example="iblds run job.toml",
    main_options="--partitions --replication --metrics-port",
)
@click.option(
    "--partitions", type=click.IntRange(1, 10_000), help="The number of partitions of new topics."
)
@options_from(TopicOptions, "options")
@click.option(
    "--metrics-port",
    type=int,
    help="The port on which the metrics consumer serves Prometheus metrics.",
)
@click.option("--learner", help=LEARNER_HELP)
@with_audit_retention
@job_from(*JOB_PARTS.values())
@options_from(KafkaSettings, "kafka")
@options_from(LogSettings, "logs")
def run(
    partitions: int | None,
    options: TopicOptions,
    metrics_port: int | None,
    learner: str | None,
    audit_retention: str | None,
    job: Job,
    kafka: KafkaSettings,
    logs: LogSettings,
) -> None:
    """Create the topics of a job, and run its relay, learner and metrics consumer.

    `iblds init` writes the job file, and options override it. If it has a [serve] table, the HTTP
    gateway runs too. A stage that is killed is restarted, after a growing pause if that keeps
    happening. If a stage fails, all stages stop.
    """
    end_with_parent()
    context, file = click.get_current_context(), options_file()
    if not job.inputs.events_topic:
        raise SettingsError(
            "name the job file, as in `iblds run job.toml`, or give the job's options, starting "
            "with --events-topic: `iblds init` writes a job file"
        )
    job.check_can_relay()
    cluster, tables = connect(kafka, logs), file.tables if file else {}
    of_relay = with_fields_from(job, file.options_of("relay")) if file else job
    check_same_job(stored_identity(cluster), of_relay)
    check_lookups(cluster, of_relay)
    job.decision.check_is_complete()
    check_declares_blocking(cluster, job.decision, lambda: job.labels.default_label is not None)
    overrides = {
        name: context.params[name] for name in given_options(by_file=False) & set(JOB_OPTIONS)
    }
    if "audit_retention" in given_options(by_file=False):
        overrides["audit_retention"] = audit_retention
    if learner is None and not has_job_file():
        from iblds_cli.job_learner import learner_of_job

        overrides["learner"] = learner_of_job(cluster)
    create_topics(cluster, partitions, options.setup)
    create_relay_topics(cluster, options.setup, enriches=bool(job.enrichment))
    # An address may hold a password, so options go in the environment, hidden from other users.
    shared_options = asdict(kafka) | {
        name: value
        for name, value in asdict(logs).items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    variables = {
        f"IBLDS_{name.upper()}": str(value) for name, value in shared_options.items() if value
    }
    environment = {k: v for k, v in os.environ.items() if k != "IBLDS_METRICS_PORT"} | variables
    restarts, stop = RestartLog(cluster), stop_on_signals()
    names_in_status = {
        "learner": os.environ.get("IBLDS_NAME") or tables.get("learn", {}).get("name", LEARNER),
        "metrics consumer": METRICS,
    }
    with ChildProcesses(environment, captures_output=False) as children:
        for name, command in (_STAGES | (_GATEWAY if "serve" in tables else {})).items():
            arguments = [
                *(["--config", file.path] if file else []),
                *_arguments(command, overrides),
            ]
            pid = children.start(
                name, command, *arguments, *_port_arguments(command, metrics_port, tables)
            )
            log.info("stage started", extra={"stage": name, "pid": pid})
        while not stop.wait(_CHECK_SECONDS):
            children.check(allows_signals=True)
            for name, pid in children.restart_killed():
                log.warning("stage started again", extra={"stage": name, "pid": pid})
                restarts.add(str(names_in_status.get(name, name)))


def _arguments(command: str, options: dict[str, Any]) -> list[str]:
    """Returns those of the options that a stage has, as arguments for its command line."""
    known = set(map(key_of, options_of(load_command(command)))) if options else set()
    return [_argument(name, value) for name, value in options.items() if name in known]


def _argument(name: str, value: object) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag}={','.join(value) if isinstance(value, tuple) else value}"


def _port_arguments(command: str, metrics_port: int | None, tables: dict[str, Any]) -> list[object]:
    """Returns a stage's --metrics-port arguments.

    Stages cannot share a port, so a port that is set outside a stage's own table belongs to the
    metrics consumer, and the other workers pick free ports.
    """
    if command == "metrics":
        return [] if metrics_port is None else ["--metrics-port", metrics_port]
    has_port_setting = "metrics_port" in tables.get(command, {})
    return [] if has_port_setting or command == "serve" else ["--metrics-port", 0]
