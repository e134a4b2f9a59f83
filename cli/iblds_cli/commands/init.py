"""`iblds init` writes a job file from a sample of the user's topics."""

import dataclasses
import os
from functools import partial
from itertools import chain, count
from pathlib import Path

import click

from iblds.errors import InvalidInputError, SettingsError
from iblds.job.definition import JOB_LEARNER, JOB_OPTIONS, JOB_PARTS, Job, is_hybrid
from iblds.job.identity import differences
from iblds.job.inference.infer import propose
from iblds.job.inference.proposal import Guess, Proposal, Sample
from iblds.job.writing import job_file
from iblds.kafka.cluster import Cluster
from iblds.kafka.registries import open_registry
from iblds.kafka.sampling import sample_of
from iblds.kafka.settings import KafkaSettings, without_login
from iblds.kafka.topics import check_user_topics
from iblds.lookups.spec import is_looked_up, with_path
from iblds.wire.fields import missing_field_error
from iblds.wire.records import MessageLimits, RecordReader
from iblds_cli.command import WholeJobCommand
from iblds_cli.options import LEARNER_HELP, given_options, job_from, options_from
from iblds_cli.output import print_note, write_atomically
from iblds_cli.running import connect
from iblds_consumers.features.tables import sample_tables
from iblds_consumers.relay.worker.progress_store import stored_identity


@click.command(
    cls=WholeJobCommand,
    example="iblds init --events-topic payments --labels-topic chargebacks",
    main_options="--events-topic --labels-topic --bootstrap-servers --output",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    default="job.toml",
    help="The file to write.",
)
@click.option("--replace", is_flag=True, help="Overwrite that file.")
@click.option("--learner", "spec", default=JOB_LEARNER, help=LEARNER_HELP)
@job_from(*JOB_PARTS.values())
@options_from(KafkaSettings, "kafka")
def init(output: Path, replace: bool, spec: str, job: Job, kafka: KafkaSettings) -> None:
    """Write a job file for `iblds run`, from a sample of your topics.

    Only --events-topic is needed. The options that you give are kept, and the others are guessed.
    """
    inputs = job.inputs
    inputs.check_has_events()
    if output.exists() and output.stat().st_size and not replace:
        raise SettingsError(f"{output} exists: use --replace, or name another file in --output")
    cluster = connect(kafka)
    topics = list(dict.fromkeys([inputs.events, inputs.labels]))
    check_user_topics(cluster, topics)
    reader = RecordReader(MessageLimits(), open_registry(kafka, lambda: False))
    samples = [sample_of(cluster, topic, reader) for topic in topics]
    events, labels = samples[0], samples[1] if len(samples) > 1 else None
    if not events.records:
        raise InvalidInputError(
            f"{inputs.events} has no events yet, so there are no fields to sample"
        )

    connection = {name: value for name, value in _connection(kafka).items() if value is not None}
    given = job.options() | connection | {"learner": spec}
    if "task" not in given_options() and not job.target.horizon:
        del given["task"]
    _check_fields(job, events)
    if tables := sample_tables(cluster, job, reader):
        beside = partial(os.path.relpath, start=output.parent)
        given["lookup"] = [with_path(text, beside) for text in job.enrichment.lookup]
    proposal = propose(events, labels, given, wants_entities=is_hybrid(spec), tables=tables)
    if not (inputs.stream or inputs.stream_field):
        reason = "one model; stream_field gives one to each value of a field"
        proposal.options["stream"] = Guess(inputs.events, reason)
    if (prefix := _free_prefix(kafka, proposal)) != kafka.prefix:
        reason = f"another job has {kafka.prefix}; if it runs here, give --metrics-port too"
        proposal.options["prefix"] = Guess(prefix, reason)
    text = job_file(proposal, samples)
    write_atomically(output, text.encode())
    click.echo(text, nl=False)
    doubts = [name for name, guess in proposal.options.items() if not guess.is_sure]
    advice = f"Read the lines marked CHECK: {', '.join(doubts)}. " if doubts else ""
    print_note(f"Wrote {output}. {advice}Then: iblds run {output}")


def _check_fields(job: Job, events: Sample) -> None:
    keys = [("--lookup", lookup.field) for lookup in job.lookups]
    for option, name in [*keys, ("--value", job.decision.value)]:
        if name and not (events.spelling_of(name) or is_looked_up(name, job.lookups)):
            problem = missing_field_error(option, name, events.fields)
            raise InvalidInputError(f"{events.name}: {problem}")


def _free_prefix(kafka: KafkaSettings, proposal: Proposal) -> str:
    """Returns the first prefix that no job has used, or only this very job."""
    job = Job.from_options(**{name: proposal.value(name) for name in JOB_OPTIONS})
    stem = f"{kafka.prefix}-{job.inputs.events}"[:150]
    return next(
        prefix
        for prefix in chain([kafka.prefix, stem], (f"{stem}-{number}" for number in count(2)))
        if not differences(stored_identity(Cluster(dataclasses.replace(kafka, prefix=prefix))), job)
    )


def _connection(kafka: KafkaSettings) -> dict[str, object]:
    """Returns the Kafka options for the job file, without any secret."""
    return {
        "bootstrap_servers": kafka.properties["bootstrap.servers"],
        "kafka_config": kafka.kafka_config and kafka.kafka_config.resolve(),
        "prefix": kafka.prefix,
        "examples_topic": kafka.examples_topic,
        "queries_topic": kafka.queries_topic,
        "schema_registry": kafka.schema_registry and without_login(kafka.schema_registry),
    }
