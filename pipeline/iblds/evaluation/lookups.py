"""Opens and loads the tables of an evaluation's lookups, and counts the events' matches."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from iblds.core.events import Example
from iblds.evaluation.request import EvaluationRequest
from iblds.evaluation.runs import OnProgress
from iblds.job.definition import Job
from iblds.lookups.join import LookupJoin
from iblds.lookups.spec import Lookup, of_tables
from iblds.notes import framed
from iblds.sources.lookup_files import LookupFile
from iblds.sources.options import FileOptions
from iblds.sources.source import Origin
from iblds.wire.profile import RecordProfile

if TYPE_CHECKING:
    from iblds.kafka.cluster import Cluster
    from iblds.kafka.lookup_topics import LookupTopic

_ROWS_BETWEEN_REPORTS = 4_096
_OUTCOMES = ("current", "later", "no_row", "no_key")


class LookupSources:
    """Opens each table once for its sample, and again with the options that inference has added."""

    def __init__(self, request: EvaluationRequest) -> None:
        self._request = request
        self._frames = {
            str(Lookup.parse(text)): frame for text, frame in request.lookup_frames.items()
        }
        self.samples = [self._open(lookup, request.job).sample() for lookup in request.job.lookups]

    def load(self, job: Job, join: LookupJoin, notes: list[str], on_progress: OnProgress) -> None:
        for lookup, sample in zip(job.lookups, self.samples, strict=True):
            source, table = self._open(lookup, job), join.tables[lookup.name]
            rows: Iterator[object]
            if isinstance(source, LookupFile):
                notes.append(f"lookup {lookup.name}: {source.description}")
                origin, rows = source.origin, source.load(table)
            else:
                from iblds.evaluation.backtest.topics import RefusalCounter

                origin = RefusalCounter(lookup.source)
                rows = source.load(table, origin.refuse)
            for count, _ in enumerate(rows, 1):
                if count % _ROWS_BETWEEN_REPORTS == 0:
                    on_progress(f"rows of {lookup.name} read", count, None)
            advice = RecordProfile(sample.records).advice(of_tables(job.fields, [lookup]))
            notes += [framed("warning: ", text) for text in advice if sample.records]
            prefix = f"lookup {lookup.name}: "
            notes += [framed(prefix, text) for text in origin.notes + origin.losses()]

    def _open(self, lookup: Lookup, job: Job) -> "LookupFile | LookupTopic":
        request, frame = self._request, self._frames.get(str(lookup))
        if frame is not None or not lookup.topic:
            # The other options describe the layout of the events' file.
            given = request.file_options
            options = FileOptions(decimal=given.decimal, skip_bad_rows=given.skip_bad_rows)
            return LookupFile(lookup, job.fields, options, frame)
        # An evaluation of files needs no Kafka client, so it is imported only here.
        from iblds.kafka.lookup_topics import LookupTopic
        from iblds.kafka.registries import open_registry
        from iblds.kafka.sampling import topic_reader

        registry = open_registry(request.kafka, lambda: False)
        reader = topic_reader(self._cluster, request.message_limits, registry)
        return LookupTopic(lookup, job.fields, self._cluster, reader)

    @cached_property
    def _cluster(self) -> "Cluster":
        from iblds.kafka.cluster import Cluster

        return Cluster(self._request.kafka)


def with_lookups(
    rows: Iterator[tuple[int, Example]], join: LookupJoin
) -> Iterator[tuple[int, Example]]:
    """For rows that are evaluated in their order. One with no time has that of the row before."""
    time_ms = None
    for row in rows:
        time_ms = time_ms if row[1].time_ms is None else row[1].time_ms
        join.add(row[1].x, time_ms, row[1].id)
        yield row


def report_lookups(job: Job, join: LookupJoin, origin: Origin) -> list[dict[str, Any]]:
    """Returns each table's counts, and adds to the origin what the user should know of them."""
    for lookup in job.lookups:
        counts, name = join.counts[lookup.name], f"lookup {lookup.name}"
        total, missing = counts.total(), counts["no_row"] + counts["no_key"]
        if counts["later"]:
            origin.notes.append(
                f"warning: {name}: {counts['later']:,} of {total:,} events got a version that may "
                "be later than they are, as only the latest is known. If rows change with the "
                "outcome, these figures are too good"
            )
        if missing:
            origin.notes.append(f"{name}: {missing:,} of {total:,} events got missing values")
        if missing == total:
            origin.doubts.append(
                f"No event found a row in {lookup.source}: check that {lookup.field} holds its "
                "keys, and that its rows are not all dated after the events"
            )
    return [
        {"table": name} | {outcome: counts[outcome] for outcome in _OUTCOMES}
        for name, counts in join.counts.items()
    ]
