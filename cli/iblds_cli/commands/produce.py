"""`iblds produce` publishes examples from a source to Kafka."""

import signal
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import click

from iblds.core.events import Example
from iblds.core.model import TaskKind
from iblds.errors import SettingsError
from iblds.job.options import OptionsFile
from iblds.kafka.registries import open_registry
from iblds.kafka.settings import KafkaSettings
from iblds.settings import check_name
from iblds.sources.catalogue import is_payments, open_content, open_source
from iblds.sources.files.opening import stem
from iblds.sources.options import FileOptions, StreamOptions
from iblds.sources.plain_records import plain_records
from iblds.sources.source import RecordSource, Source
from iblds.sources.splitting import split, with_stream_field
from iblds.sources.synthetic.concepts import CONCEPTS
from iblds.sources.synthetic.payments import DEFAULT_COUNT, Payments
from iblds.wire.fields import Fields
from iblds.wire.messages import DEFAULT_STREAM
from iblds_cli.command import Command
from iblds_cli.options import given_options, options_from
from iblds_cli.output import print_note
from iblds_cli.running import connect, end_with_parent
from iblds_producers.publishing.messages import PublishSettings, messages_by_row
from iblds_producers.publishing.payments import (
    PaymentSettings,
    payment_times,
    publish_payments,
    timeline,
)
from iblds_producers.publishing.publisher import publish, publish_records

_KINDS = {"numeric", "categorical", "ignore"}
_OPTIONS_OF_EXAMPLES = {"stream", "stream_field", "label", "id", "time", "weight", "hidden_context"}
_OPTIONS_OF_EXAMPLES |= {"loop", "query_every", "label_delay", "label_share"}


class _ProduceCommand(Command):
    """A command that sends simulated payments to the job's own topics."""

    def options_in(self, file: OptionsFile, name: str) -> dict[str, Any]:
        job = file.job_options()
        topics = {key: job.get(key) for key in ("events_topic", "labels_topic")}
        return topics | file.options_of(name)


@click.command(
    cls=_ProduceCommand,
    example="iblds produce sine2 --rate 500 --loop",
    main_options="--rate --loop --examples --stream --label --to-topic",
)
@click.argument("source")
@click.option(
    "--stream", help="The stream name, used as the record key. By default, the name of the source."
)
@click.option(
    "--to-topic",
    help="Copy a file's rows to this topic as plain JSON records, as a job reads them.",
)
@click.option("--stream-field", help="A field whose every value is sent as its own stream.")
@click.option(
    "--task",
    type=click.Choice(get_args(TaskKind)),
    default="classification",
    help="Whether a file's labels are classes or numbers.",
)
@options_from(PublishSettings, "settings")
@options_from(PaymentSettings, "payment_settings")
@options_from(Fields, "fields")
@options_from(StreamOptions, "options")
@options_from(FileOptions, "file_options")
@options_from(KafkaSettings, "kafka")
def produce(
    source: str,
    stream: str | None,
    to_topic: str | None,
    stream_field: str | None,
    task: TaskKind,
    settings: PublishSettings,
    payment_settings: PaymentSettings,
    fields: Fields,
    options: StreamOptions,
    file_options: FileOptions,
    kafka: KafkaSettings,
) -> None:
    """Publish the examples in SOURCE to Kafka.

    SOURCE is a synthetic generator, a named data set, a file, a folder of prices, or - for standard
    input. The source `payments` simulates a company's topics of payments and chargebacks.
    """
    end_with_parent()
    if to_topic is not None:
        _copy_to_topic(source, to_topic, fields, options, file_options, settings.rate, kafka)
        return
    if is_payments(source):
        _produce_payments(payment_settings, settings.rate, options, kafka)
        return
    if stream and stream_field:
        raise SettingsError("give --stream or --stream-field, not both")
    if settings.loop and source == "-":
        raise SettingsError(
            "--loop cannot read standard input twice: use a file, or leave out --loop"
        )
    if settings.loop and source in CONCEPTS and options.examples is None:
        options = replace(options, examples=sys.maxsize)

    def reopen() -> Source:
        return open_source(
            source,
            options,
            with_stream_field(fields, stream_field),
            file_options,
            task=task,
            is_live=True,
        )

    opened = reopen()
    cluster = connect(kafka)
    for note in opened.origin.notes:
        print_note(note)
    stream = stream or (DEFAULT_STREAM if source == "-" else stem(Path(source).resolve()))
    examples = _examples(opened, reopen if settings.loop else None, stream, stream_field)
    rows = messages_by_row(examples, settings, uuid.uuid4().hex[:8], options.seed)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # flush and exit, as on Ctrl-C
    destination = f"streams by {stream_field}" if stream_field else f"stream {stream}"
    print_note(f"{destination}: {_format_counts(publish(cluster, rows, settings))}")
    for loss in opened.origin.losses():
        print_note(loss)


def _copy_to_topic(
    source: str,
    topic: str,
    fields: Fields,
    options: StreamOptions,
    file_options: FileOptions,
    rate: float,
    kafka: KafkaSettings,
) -> None:
    check_name("--to-topic", topic)
    given = given_options(by_file=False)
    if unused := sorted(given & _OPTIONS_OF_EXAMPLES):
        option = unused[0].replace("_", "-")
        raise SettingsError(f"--to-topic sends the rows as they are: leave out --{option}")
    kinds = Fields(**{name: getattr(fields, name) for name in given & _KINDS})
    content = open_content(source, options, kinds, file_options, detects_prices=False)
    if not isinstance(content, RecordSource):
        raise SettingsError("--to-topic needs a file of records as its SOURCE")
    records = islice(plain_records(content, kinds), options.examples)
    sent = publish_records(connect(kafka), topic, records, rate)
    for note in (_format_counts(sent), *content.origin.losses()):
        print_note(note)


def _produce_payments(
    settings: PaymentSettings, rate: float, options: StreamOptions, kafka: KafkaSettings
) -> None:
    cluster = connect(kafka)
    open_registry(kafka, lambda: False)  # fails early if the `registry` extra is missing
    payments = Payments(options.seed, options.drift_speed, run=f"{uuid.uuid4().hex[:6]}-")
    times = payment_times(settings, options.examples or DEFAULT_COUNT, rate)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print_note(
        _format_counts(publish_payments(cluster, settings, timeline(payments, times, settings)))
    )


def _format_counts(sent: Counter[str]) -> str:
    counts = ", ".join(f"{count:,} to {topic}" for topic, count in sent.items())
    return f"sent {counts or 'nothing'}"


def _examples(
    source: Source, reopen: Callable[[], Source] | None, stream: str, stream_field: str | None
) -> Iterator[tuple[str, Example]]:
    """Yields each example with its stream's name. With `reopen`, it repeats the source forever."""
    while True:
        example = None
        unsplit = ((position, stream, example) for position, example in source.rows)
        for _, name, example in split(source, stream_field) if stream_field else unsplit:
            yield name, example
        if reopen is None or example is None:
            return
        source = reopen()
