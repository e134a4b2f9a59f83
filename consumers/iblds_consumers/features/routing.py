"""Passes what the relay reads through the enricher, and sends the results on."""

from collections.abc import Callable

import msgspec

from iblds.job.entries import EXAMPLE
from iblds.job.intake import AskedQuery
from iblds.kafka.outbox import ANY_PARTITION
from iblds.kafka.settings import KafkaSettings
from iblds.wire.codecs import codec_of
from iblds.wire.messages import ENRICHED_HEADER, RELAY_HEADERS
from iblds.wire.records import KafkaRecord
from iblds_consumers.features.backlog import Backlog
from iblds_consumers.features.enricher import Enricher
from iblds_consumers.relay.worker.sources import ReadEntry, SourceTasks
from iblds_consumers.runtime.outputs import Outputs
from iblds_consumers.runtime.state.writer import OutgoingRecord


class EnrichedRoutes:
    """Sends enriched events to the queries and the join, and enriched queries to their topic."""

    def __init__(
        self,
        names: KafkaSettings,
        enricher: Enricher,
        sources: SourceTasks,
        outputs: Outputs,
        update_tables: Callable[[], None],
    ) -> None:
        self._update_tables = update_tables
        self._names, self._enricher, self._sources = names, enricher, sources
        self._outbox = outputs.low_latency_outbox
        self._examples: list[OutgoingRecord] = []
        self.backlog: Backlog | None = None
        """While this is set, all entries go into it and are not sent on."""
        self.is_live = False
        """Whether callers' events count. In a backlog they would move the history's clock."""

    @property
    def is_ready(self) -> bool:
        return self._enricher.is_ready

    def route_entries(self, entries: list[ReadEntry]) -> None:
        if self.backlog is not None:
            self.backlog.add(entries)
        else:
            self._update_tables()
            self.release(sorted(entries, key=lambda item: item[0][2]))

    def release(self, entries: list[ReadEntry]) -> None:
        enriched, left_out = self._enricher.enrich(
            [entry for entry, _ in entries], self._sources.event_clock
        )
        names, for_join = self._names, []
        for row, (entry, (_, is_queried)) in enumerate(zip(enriched, entries, strict=True)):
            _, kind, time_ms, _, stream, query, label = entry
            if row in left_out:
                if is_queried:
                    self._outbox.send(names.queries, stream.encode(), query, headers=RELAY_HEADERS)
            elif kind == EXAMPLE:
                value = b'%b,"y":%b,"time_ms":%d}' % (query[:-1], label or b"", time_ms)
                self._examples.append((names.examples, ANY_PARTITION, stream.encode(), value))
            else:
                for_join.append((entry, is_queried))
        self._sources.send_on(for_join)

    def route_queries(self, queries: list[tuple[KafkaRecord, AskedQuery | None]]) -> None:
        """Enriches callers' queries. An unreadable one goes on unchanged, to be refused."""
        asked = [parsed for _, parsed in queries if parsed]
        self._update_tables()
        self._enricher.answer(asked, self._sources.event_clock, may_count=self.is_live)
        for record, parsed in queries:
            message: msgspec.Struct | None = parsed.query if parsed else None
            value = codec_of(record.value()).encode(message) if message else record.value()
            headers = [*(record.headers() or ()), ENRICHED_HEADER]  # type: ignore[attr-defined]
            partition = record.partition()  # type: ignore[attr-defined]
            self._outbox.send(self._names.queries, record.key(), value, partition, headers)

    def take_examples(self) -> list[OutgoingRecord]:
        examples, self._examples = self._examples, []
        return examples
