"""Samples events before they are answered, to find the features and the words that mattered."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.core.text_fields import texts_in
from iblds.core.values import Features, Target
from iblds.evaluation.recording.frequencies import Frequencies
from iblds.evaluation.recording.importance import Importance, Swap, Trial
from iblds.evaluation.recording.sampling import Sampler
from iblds.evaluation.recording.words import Word, WordEffects
from iblds.learners.facade import Learner
from iblds.serving.decision import is_named
from iblds.wire.fields import is_entity_feature

# Each learner answers about a third as many further queries as there are events, within bounds.
_QUERIES_PER_EVENT, _MIN_QUERIES, _MAX_QUERIES = 1 / 3, 3_000, 60_000
_MAX_TRIALS, _MAX_SWAPS = 1_500, 100
# Fewer events have their words explained, since each costs dozens of predictions.
_EXPLAINED_PER_EVENT, _MIN_EXPLAINED, _MAX_EXPLAINED = 0.02, 400, 4_000
# A donor is an event that lends its values. The latest are kept, from about a fifth of the run.
_SAMPLED_DONORS, _KEPT_DONORS = 1_000, 200
_COUNTED_EVENTS = 10_000
_MAX_WORD_CANDIDATES = 200


class UpcomingEvents(NamedTuple):
    """Events that are about to be answered."""

    labels: Sequence[Target | None]
    streams: Sequence[str | None]
    features_of: Callable[[int], Features]
    """Returns all the features of the event at an index. It is called only for a sample."""


class FeatureEffects:
    """How far each feature and each word moved the answers of each learner, over a whole run."""

    def __init__(self, total: int | None, positive: str | None, entities: Sequence[str]) -> None:
        self._sampler, self._entities = Sampler(total), entities
        self._is_positive = lru_cache(1_024, typed=True)(
            lambda label: positive is not None and is_named(label, positive)
        )
        self._class_sizes = np.ones(2)
        self._donors: deque[tuple[str | None, Features]] = deque(maxlen=_KEPT_DONORS)
        self.frequencies = Frequencies()
        self.importance: dict[str, Importance] = defaultdict(Importance)
        self._words: dict[str, WordEffects] = defaultdict(lambda: WordEffects(positive))

    def preview(
        self, events: UpcomingEvents, learners_of: Callable[[str | None], dict[str, Learner]]
    ) -> None:
        """Queries the learners on a sample of the events. No learner may have queued rows."""
        sampler, is_positive = self._sampler, self._positive_mask(events.labels)
        sampler.advance(len(is_positive))
        for index, _ in sampler.pick(_COUNTED_EVENTS):
            self.frequencies.add(events.features_of(index))
        for index, _ in sampler.pick(_SAMPLED_DONORS):
            self._donors.append((events.streams[index], events.features_of(index)))
        if not self._donors:
            return
        # Half of each sample goes to a positive class, however rare it is.
        sizes, oversampling = self._class_sizes, np.ones(len(is_positive))
        if sizes[1] > 1:
            oversampling = (sizes.sum() / 2 / sizes)[is_positive]
        queries = np.clip(_QUERIES_PER_EVENT * sampler.expected_events, _MIN_QUERIES, _MAX_QUERIES)
        trials = min(queries / (min(self.frequencies.mean_width, _MAX_SWAPS) + 1), _MAX_TRIALS)
        for index, weight in sampler.pick(trials * oversampling):
            stream, x = events.streams[index], events.features_of(index)
            trial = Trial(x, weight, bool(is_positive[index]), *self._variants(stream, x))
            for name, learner in learners_of(stream).items():
                self.importance[name].add(learner, trial)
        explained = _EXPLAINED_PER_EVENT * sampler.expected_events
        explained = np.clip(explained, _MIN_EXPLAINED, _MAX_EXPLAINED) * self.frequencies.has_texts
        for index, _ in sampler.pick(explained * oversampling):
            for name, learner in learners_of(events.streams[index]).items():
                self._words[name].add(learner, texts_in(events.features_of(index)))

    def words(self, learner: str, max_count: int) -> list[list[Word]]:
        """Returns the strongest words that many events have, grouped by what they point to."""
        found: dict[tuple[str, bool], list[Word]] = defaultdict(list)
        tried: Counter[tuple[str, bool]] = Counter()
        for word in self._words[learner].strongest():
            tried[key := (word.points_to, word.is_against)] += 1
            has_room = tried[key] <= _MAX_WORD_CANDIDATES and len(found[key]) < max_count
            if has_room and self.frequencies.is_common_word(word.field, word.text):
                found[key].append(word)
        return [found[key] for key in sorted(found) if found[key]]

    def _positive_mask(self, labels: Sequence[Target | None]) -> NDArray[np.intp]:
        # The labels have not been checked yet, and a list could not be cached.
        plain = (label if isinstance(label, str | int | float) else None for label in labels)
        mask = np.fromiter(map(self._is_positive, plain), np.intp, len(labels))
        self._class_sizes += np.bincount(mask, minlength=2)
        return mask

    def _variants(self, stream: str | None, x: Features) -> tuple[dict[Swap, Features], float]:
        random = self._sampler.random
        donors = [donor for name, donor in self._donors if name == stream]
        donors = donors if len(donors) > 1 else [donor for _, donor in self._donors]
        donor = donors[random.integers(len(donors))]
        swaps = list(self._swaps([n for n in {**x, **donor} if x.get(n) != donor.get(n)]))
        tried = [swaps[index] for index in random.permutation(len(swaps))[:_MAX_SWAPS]]
        variants: dict[Swap, Features] = {
            swap: {**x, **{name: donor.get(name) for name in names}} for swap, names in tried
        }
        return variants, len(tried) / len(swaps) if swaps else 1.0

    def _swaps(self, names: list[str]) -> Iterator[tuple[Swap, list[str]]]:
        """History features are correlated, so they are also replaced together."""
        yield from ((Swap(name), [name]) for name in names)
        for entity in self._entities:
            of_entity = (name for name in names if name.startswith(f"{entity}."))
            if history := list(filter(is_entity_feature, of_entity)):
                yield Swap(entity, is_history=True), history
