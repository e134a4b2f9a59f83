"""Adds lookups and entity features to the relay's entries and callers' queries. It does no I/O."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby

import msgspec

from iblds.core.events import Query
from iblds.core.values import Target, hash_id
from iblds.entities.history import EntityHistory
from iblds.entities.saved import SavedHistory
from iblds.entities.spec import Events, stream_key
from iblds.errors import InvalidInputError, SettingsError
from iblds.features.targets import checked_target
from iblds.job.entries import EXAMPLE, LABEL, Entry
from iblds.job.intake import AskedQuery
from iblds.limits import Limits
from iblds.lookups.join import LookupJoin
from iblds_consumers.features.formats import EraseEntities, Recount
from iblds_consumers.relay.join.clock import SourceClock
from iblds_consumers.relay.join.erasures import ErasureFilter

_MAX_ANSWERED_EVENTS = 20_000
_LIMITS = Limits()

_decode_query = msgspec.json.Decoder(Query).decode
_encode = msgspec.json.Encoder().encode


class Enricher:
    """Runs a job's events, labels and queries through its lookups, and then its entity history."""

    def __init__(
        self,
        lookups: LookupJoin | None,
        history: EntityHistory | None,
        erasures: ErasureFilter,
        imported_spans: dict[str, tuple[int, int]],
        *,
        has_streams: bool,
    ) -> None:
        self.history, self._erasures, self._has_streams = history, erasures, has_streams
        self._lookups, self._imported_spans = lookups, imported_spans
        self._answered: OrderedDict[tuple[str, int], bytes] = OrderedDict()
        """The queries of events that a caller has asked about, and is about to post."""

    @property
    def is_ready(self) -> bool:
        """Whether every erasure can be applied."""
        return not self._erasures.missing_secrets

    def enrich(self, entries: Sequence[Entry], clock: SourceClock) -> tuple[list[Entry], set[int]]:
        """Takes entries in the order of time, and returns each with its features.

        Also returns the rows that must not be learned: erased examples, and the events that an
        imported history has counted, whose features include later events.
        """
        if self.history:
            _add_labels(self.history, (entry for entry in entries if entry[1] == LABEL))
        results, rows = list(entries), [r for r, entry in enumerate(entries) if entry[1] != LABEL]
        imported = {row for row in rows if self._imported_spans and self._is_imported(entries[row])}
        erased_ms = self._erasures.latest_ms
        erased = {r for r in rows if entries[r][3] <= erased_ms and self._is_erased(entries[r])}
        uncounted = imported | erased
        for (kind, is_counted), run in groupby(rows, lambda r: (entries[r][1], r not in uncounted)):
            same_rows = list(run)
            enriched = self._enrich_events(
                [entries[row] for row in same_rows], kind, clock, is_counted=is_counted
            )
            for row, entry in zip(same_rows, enriched, strict=True):
                results[row] = entry
        # The join drops an erased event by itself, and counts it as such.
        return results, imported | {row for row in erased if entries[row][1] == EXAMPLE}

    def answer(self, asked: Sequence[AskedQuery], clock: SourceClock, *, may_count: bool) -> None:
        """Adds the features to callers' queries.

        A query for an event that the caller will post counts at once, so that the next one sees it.
        """
        for is_event, run in groupby(asked, lambda item: item.is_event):
            queries = list(run)
            keys = [hash_id(item.query.id or 0) for item in queries]
            xs = [item.query.x for item in queries]
            times_ms = [
                q.time_ms if q.has_time or not is_event else clock.time_at(q.time_ms)
                for q in queries
            ]
            events = Events(xs, times_ms, keys, self._streams(item.stream for item in queries))
            for item in queries:
                self._look_up(item.query, item.time_ms, item.stream)
            if history := self.history:
                add_features = history.add_events if is_event and may_count else history.describe
                add_features(events, are_asked=is_event)
            for item, key in zip(queries, keys, strict=True) if is_event else ():
                self._answered[item.stream, key] = _encode(
                    Query(item.query.id, item.query.x, weight=item.query.weight)
                )
                if len(self._answered) > _MAX_ANSWERED_EVENTS:
                    self._answered.popitem(last=False)

    def erase(self, command: EraseEntities) -> int:
        """Returns how many rows of the history it removed."""
        stream = command.stream if self._has_streams else None
        return self.history.erase(command.entities, command.ids, stream) if self.history else 0

    def recount(self, command: Recount) -> None:
        if history := self.history:
            labels = {}
            for row, label in enumerate(command.labels):
                with suppress(InvalidInputError):  # such a label has never counted
                    labels[row] = checked_target(label, history.spec.task, _LIMITS)
            times_ms = [command.times_ms[row] for row in labels]
            history.recount(command.keys[list(labels)], times_ms, [*labels.values()], command.sign)

    def import_history(self, stream: str, saved: SavedHistory) -> bool:
        """Adopts a saved history. Returns False, and changes nothing, if the stream has one."""
        if not self.history:
            raise SettingsError("the job has no --entities")
        if span := self.history.adopt(saved, stream if self._has_streams else None):
            self._imported_spans[stream] = span
        return bool(span)

    def _is_erased(self, event: Entry) -> bool:
        _, _, time_ms, timestamp, stream, body, _ = event
        if self._lookups:  # the erasure may name a looked-up field
            self._look_up(query := _decode_query(body), time_ms, stream)
            body = _encode(query)
        return self._erasures.is_erased(stream, timestamp, body)

    def _look_up(self, query: Query, time_ms: int, stream: str) -> None:
        if self._lookups:
            self._lookups.add(query.x, time_ms, query.id, stream)

    def _is_imported(self, event: Entry) -> bool:
        """Returns whether an imported history has already counted the event.

        If the event is from the first half of the imported span, the job's topics reach back far
        enough to rebuild the history. The imported history is then dropped, so that those events
        can be learned.
        """
        _, _, time_ms, _, stream, _, _ = event
        if not (span := self._imported_spans.get(stream)):
            return False
        if time_ms > span[1] or time_ms < sum(span) // 2:
            del self._imported_spans[stream]
            if self.history and time_ms <= span[1]:
                self.history.clear(stream if self._has_streams else None)
            return False
        return True

    def _enrich_events(
        self, entries: list[Entry], kind: int, clock: SourceClock, *, is_counted: bool
    ) -> Iterable[Entry]:
        keys, kinds, times_ms, timestamps, streams, bodies, extras = zip(*entries, strict=True)
        queries = list(map(_decode_query, bodies))
        pairs = zip(times_ms, timestamps, strict=True)
        counted_ms = [
            clock.time_at(time) if time == timestamp else time for time, timestamp in pairs
        ]
        events = Events([query.x for query in queries], counted_ms, keys, self._streams(streams))
        for arguments in zip(queries, times_ms, streams, strict=True) if self._lookups else ():
            self._look_up(*arguments)
        if (history := self.history) and not is_counted:
            history.describe(events)
        elif history and kind == EXAMPLE:
            for row, label in enumerate(extras):
                _add_example(history, events.part(slice(row, row + 1)), label)
        elif history:
            history.add_events(events)
        enriched: Iterable[bytes] = map(_encode, queries)
        if self._answered:
            enriched = map(self._answered.pop, zip(streams, keys, strict=True), enriched)
        return zip(keys, kinds, times_ms, timestamps, streams, enriched, extras, strict=True)

    def _streams(self, names: Iterable[str]) -> list[str] | None:
        return list(names) if self._has_streams else None


def _add_example(history: EntityHistory, event: Events, label: bytes) -> None:
    history.add_events(event._replace(ids=None))
    with suppress(InvalidInputError):
        history.add_labelled(event, [_target(history, label)])


def _add_labels(history: EntityHistory, entries: Iterable[Entry]) -> None:
    labels = []
    for key, _, time_ms, _, stream, body, _ in entries:
        with suppress(InvalidInputError):  # the learner refuses such a label, and reports it
            labels.append((key, time_ms, _target(history, body), stream_key(stream)))
    if labels:
        history.add_labels(*zip(*labels, strict=True))


def _target(history: EntityHistory, label: bytes) -> Target:
    return checked_target(msgspec.json.decode(label), history.spec.task, _LIMITS)
