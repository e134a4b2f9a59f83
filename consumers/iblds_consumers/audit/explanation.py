"""Asks the model that answered a past event again, for its reasons and to check its answer."""

from functools import cache
from math import isclose
from operator import attrgetter
from typing import NamedTuple

from iblds.core.events import ServedAnswer
from iblds.core.model import Effect
from iblds.core.values import Features, proba_names
from iblds.errors import IbldsError
from iblds.kafka.cluster import Cluster
from iblds.learners.facade import Learner
from iblds_consumers.audit.events import PastEvent
from iblds_consumers.audit.past_models import PastModels
from iblds_consumers.model_version import LogPosition
from iblds_consumers.runtime.state.metadata import MetadataStore

# Of many classes, the trail keeps the probabilities to four digits.
_MANY_CLASSES, _ROUNDED, _EXACT = 20, 1e-3, 1e-9
_ERASED = "the rebuilt model differs, since `iblds forget` has erased data after the answer"
_NO_MODEL = "there was no model yet, or it was still learning the job's history"
_OTHER_OPTIONS = (
    "the rebuilt model differs, so no reasons are given: the learner's options or the examples "
    "topic have changed since the answer"
)
_OTHER_MODEL = (
    "the rebuilt model differs, so no reasons are given: the release has changed, the stream's "
    "older state was discarded, or a caller's query had other fields than its event"
)


class Rebuilt(NamedTuple):
    """The rebuilt model's prediction for an event, and its reasons."""

    proba: dict[str, float]
    number: float | None
    is_as_served: bool
    reasons: list[Effect] | None
    """None if they would be those of another model."""
    effects_on: str | None
    """The class whose probability the reasons are effects on, or None for a number."""


class Explanation(NamedTuple):
    """A past event, the answer that it got, and the rebuilt model's view of that answer."""

    event: PastEvent
    answer: ServedAnswer | None
    rebuilt: Rebuilt | None = None
    caveat: str | None = None
    """Why there is no rebuilt model, or why it differs."""


class Explainer:
    """Explains past events."""

    def __init__(
        self, cluster: Cluster, metadata: MetadataStore, own_model: str | None, last_erasure_ms: int
    ) -> None:
        @cache
        def past_models(learner: str, stream: str, partition: int) -> PastModels:
            return PastModels(cluster, metadata, learner, stream, partition, own_model)

        self._past_models, self._last_erasure_ms = past_models, last_erasure_ms

    def explain(self, event: PastEvent) -> Explanation:
        """Explains the answer that blocked the event, or else its first answer."""
        if not (answer := max(event.answers, key=attrgetter("blocked"), default=None)):
            return Explanation(event, None)
        if answer.y is None:
            return Explanation(event, answer, None, _NO_MODEL)
        if not (position := LogPosition.of_version(answer.model_version or "")):
            source = "a --template" if answer.model_version else "a release before 0.3"
            return Explanation(event, answer, None, f"the answer is from {source}")
        try:
            models = self._past_models(position.learner, event.stream, position.partition)
            processor, options = models.at_position(position), models.options
            x = options.decoder.query(event.query).x
            rebuilt = _ask_again(processor.learner, x, options.decision.positive, answer)
        except IbldsError as error:
            return Explanation(event, answer, None, f"the model cannot be rebuilt: {error}")
        if rebuilt.is_as_served:
            return Explanation(event, answer, rebuilt)
        if position.version(processor.checksum) != answer.model_version:
            caveat = _OTHER_OPTIONS
        elif self._last_erasure_ms >= event.timestamp:
            return Explanation(event, answer, rebuilt, _ERASED)
        else:
            caveat = _OTHER_MODEL
        return Explanation(event, answer, rebuilt._replace(reasons=None, effects_on=None), caveat)


def _ask_again(
    learner: Learner, x: Features, positive: str | None, answer: ServedAnswer
) -> Rebuilt:
    batch = learner.new_batch()
    batch.add_query(x)
    predictions = batch.run()
    reasons, y = learner.explain_features(x, positive), predictions.y[0]
    if learner.task == "regression":
        number, served = None if y is None else float(y), answer.y
        is_same = (
            number is not None
            and isinstance(served, int | float)
            and isclose(number, served, rel_tol=_EXACT)
        )
        return Rebuilt({}, number, is_same, reasons, None)
    shares = [] if predictions.proba is None else predictions.proba[0].tolist()
    proba = dict(zip(proba_names(predictions.classes), shares, strict=False))
    tolerance = _ROUNDED if len(proba) > _MANY_CLASSES else _EXACT
    is_same = all(
        isclose(proba.get(name, -1), share, rel_tol=tolerance)
        for name, share in answer.proba.items()
    )
    likeliest = max(proba, key=proba.__getitem__, default=None)
    return Rebuilt(proba, None, is_same, reasons, positive or likeliest)
