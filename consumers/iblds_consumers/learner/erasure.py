"""Inspects and rewrites the learner's records and state for rollbacks and erasures."""

from functools import cached_property

from iblds.core.erasure import Erasure
from iblds.core.events import WaitingQuery
from iblds.errors import InvalidInputError
from iblds.learners.saved import MODEL_FORMAT, SavedModel
from iblds.wire.records import KafkaRecord
from iblds_consumers.learner.journal import features_of, read_journal
from iblds_consumers.learner.options import LearnerOptions
from iblds_consumers.learner.saved import STREAM_FORMAT, SavedStream


class StateEraser:
    """The learner's `Eraser`, which searches models, their copies, probes and buffers."""

    def __init__(self, options: LearnerOptions) -> None:
        self._options = options

    @cached_property
    def limitation(self) -> str | None:
        if self._options.blank_learner().forget(Erasure()) is not None:
            return None
        return (
            "your own model cannot be searched, so only waiting queries were erased: if the model "
            "stores examples, reset its streams"
        )

    def survives_rollback(self, record: KafkaRecord) -> bool:
        try:
            return isinstance(self._options.decoder.event(record.value()), WaitingQuery)
        except InvalidInputError:
            return False

    def mentions(self, erasure: Erasure, part: bytes) -> bool:
        return any(erasure.matches(each.id, features_of(each)) for each in read_journal([part]))

    def erase(self, erasure: Erasure, state: bytes) -> bytes | None:
        saved, learner = STREAM_FORMAT.deserialize(state), self._options.blank_learner()
        model, count = MODEL_FORMAT.deserialize(saved.model), _count_buffered_items(saved)
        names, erased_names = _names_in(model), set[object]()
        learner.restore(model)
        erased_ids = {probe.id for probe in saved.probes if erasure.matches(probe.id, probe.x)}
        if has_changed := learner.forget(erasure):
            saved.model = learner.to_bytes()
            remaining = MODEL_FORMAT.deserialize(saved.model)
            erased_ids |= set(model.ids.values()) - set(remaining.ids.values())
            erased_names.update(names - _names_in(remaining))
        for copy in saved.backtest.copies:
            if (past := self._options.restored_learner(copy.model)).forget(erasure):
                copy.model, has_changed = past.to_bytes(), True
        # A copy has no sampled rows, so it may keep a category or feature that the model erased as
        # personal. Such a copy is dropped.
        saved.backtest.copies = [
            copy
            for copy in saved.backtest.copies
            if not erased_names
            or erased_names.isdisjoint(_names_in(MODEL_FORMAT.deserialize(copy.model)))
        ]
        ids, buffer = set(map(str, erased_ids - {None})), saved.join_buffer
        saved.probes = [probe for probe in saved.probes if not erasure.matches(probe.id, probe.x)]
        saved.forecasts = [item for item in saved.forecasts if not erasure.matches(item.id, item.x)]
        buffer.queries, buffer.labels, buffer.joined = (
            [
                entry
                for entry in entries
                if entry.id not in ids
                and not erasure.matches(entry.id, entry.query.x if entry.query else {})
            ]
            for entries in (buffer.queries, buffer.labels, buffer.joined)
        )
        has_changed = has_changed or _count_buffered_items(saved) < count
        return STREAM_FORMAT.serialize(saved) if has_changed else None


def _names_in(model: SavedModel) -> set[str | tuple[int, str]]:
    """Returns the names of the features, and each category with its column."""
    categories = model.categories.items()
    return {
        *model.columns,
        *((column, text) for column, table in categories for text in table.codes),
    }


def _count_buffered_items(saved: SavedStream) -> int:
    buffer = saved.join_buffer
    return len([*saved.probes, *saved.forecasts, *buffer.queries, *buffer.labels, *buffer.joined])
