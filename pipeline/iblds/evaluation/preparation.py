"""Opens the data of an evaluation, and infers the options that its job leaves open."""

from iblds.errors import InvalidInputError
from iblds.evaluation.backtest.files import FileReader
from iblds.evaluation.layout import fit_job
from iblds.evaluation.lookups import LookupSources
from iblds.evaluation.request import EvaluationRequest
from iblds.evaluation.runner import PreparedEvaluation
from iblds.sources.catalogue import apply_stream_options, open_content
from iblds.sources.examples import examples_of
from iblds.sources.source import RecordSource, Source
from iblds.sources.splitting import with_stream_field


def prepare(request: EvaluationRequest, *, reports_drift: bool = False) -> PreparedEvaluation:
    tables = LookupSources(request)
    if request.source is None:
        return _prepare_topics(request, tables)
    job, options, task = request.job, request.stream_options, request.job.target.task
    fields = with_stream_field(job.event_fields, job.inputs.stream_field)
    has_job_time = request.is_job_complete and bool(job.fields.time)
    content = open_content(
        request.source,
        options,
        fields,
        request.file_options,
        reports_drift=reports_drift,
        task=task,
        detects_prices=not (request.asks_for_times or has_job_time or job.lookups),
    )
    if isinstance(content, Source):
        if job.enrichment:
            option = "keys for --lookup" if job.lookups else "--entities"
            raise content.origin.error(f"this source has no fields that could be {option}")
        if request.asks_for_times:
            raise content.origin.error(
                "this source has no field with a time, so its labels can only be late by a count "
                "of rows, as in --delay 500"
            )
        source = apply_stream_options(content, options, task)
        return PreparedEvaluation(
            request, job, source, [source.origin], tables, reads_raw_events=False
        )
    labels = None if request.labels is None else _open_labels(request)
    job, layout = fit_job(request, content, labels, tables.samples)
    if layout:
        origins = [source.origin for source in (content, labels) if source]
        reader = FileReader(job, layout, content, labels, request.limits)
        return PreparedEvaluation(request, job, reader, origins, tables)
    fields = with_stream_field(job.event_fields, job.inputs.stream_field)
    source = examples_of(content, fields, task, is_label_given=bool(request.job.fields.label))
    source = apply_stream_options(source, options, task)
    return PreparedEvaluation(request, job, source, [source.origin], tables)


def _open_labels(request: EvaluationRequest) -> RecordSource:
    labels = open_content(
        request.labels,
        request.stream_options,
        request.job.fields,
        request.file_options,
        detects_prices=False,
        holds_labels=True,
    )
    if not isinstance(labels, RecordSource):
        raise InvalidInputError("--labels must be a file or a frame of records with an event's id")
    if not isinstance(request.labels, str):
        labels.origin.name = "the labels"
    return labels


def _prepare_topics(request: EvaluationRequest, tables: LookupSources) -> PreparedEvaluation:
    # An evaluation of files needs no Kafka client, so it is imported only here.
    from iblds.evaluation.backtest.topics import TopicReader
    from iblds.kafka.cluster import Cluster
    from iblds.kafka.registries import open_registry
    from iblds.kafka.sampling import topic_reader

    request.job.check_can_relay()
    cluster = Cluster(request.kafka)
    records = topic_reader(
        cluster, request.message_limits, open_registry(request.kafka, lambda: False)
    )
    reader = TopicReader(request.job, cluster, records)
    return PreparedEvaluation(request, request.job, reader, [reader.origin], tables)
