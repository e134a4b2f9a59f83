"""Tests and then trains one stream's model on each example, and collects the scores."""

from collections.abc import Sequence

from iblds.core.events import (
    Example,
    LateAnswer,
    ProvisionalExample,
    ServedAnswer,
)
from iblds.core.values import Target
from iblds.core.weights import UNIT_WEIGHT
from iblds.errors import InvalidInputError
from iblds.evaluation.forecaster import Forecaster
from iblds.evaluation.lag import LagMeter
from iblds.evaluation.scorer import Scorer
from iblds.features.targets import checked_target
from iblds.learners.facade import Learner
from iblds.metrics.scores import Scores
from iblds.metrics.served import ServedAnswers
from iblds.serving.horizon import Forecasts
from iblds.serving.intervals import calibrator_for
from iblds.serving.job_interface import ANY_TIME, extended
from iblds.wire.mapping import Unlabelled
from iblds_consumers.learner.backtester import Backtester
from iblds_consumers.learner.options import LearnerOptions
from iblds_consumers.learner.saved import SavedStream


class Trainer:
    """Holds one stream's model, and the parts that score its predictions."""

    def __init__(self, options: LearnerOptions, learner: Learner, saved: SavedStream) -> None:
        self._options, self.learner = options, learner
        self.calibrator = calibrator_for(options.interval, options.quantiles, saved.interval)
        self.scorer = Scorer(
            learner, saved.probes, decision=options.decision, calibrator=self.calibrator
        )
        self._lags = LagMeter(saved.label_times_ms)
        self._forecasts = options.horizon and Forecasts(options.horizon, saved.forecasts)
        self._forecaster = self._forecasts and Forecaster(learner, self._forecasts, self.calibrator)
        self._served = ServedAnswers()
        self._backtester = Backtester(
            saved.backtest, self.scorer.save_model, options.restored_learner, options.decision
        )
        self._learned_until, self._imported_until = saved.learned_until, saved.imported_until
        self.began_with_history = saved.began_with_history
        self.learns_early = learner.learns_early and not options.horizon
        self.has_taken_provisional = False

    @property
    def has_forecasts(self) -> bool:
        return bool(self._forecasts and self._forecasts.waiting)

    def check_class(self, label: Target | None) -> None:
        """Refuses a label that is none of the job's classes. A journal holds no such label."""
        decision = self._options.decision
        if label is not None and (decision.positive is not None or decision.classes):
            decision.check_label(label, self.learner.classes, self.scorer.examples)

    def add(self, offset: int, example: Example) -> None:
        """Queues an example of the log. An invalid example raises before any state changes."""
        if self._forecaster:
            self._forecaster.add(offset, example)
        else:
            answers = (example.served, *example.also_served) if example.served else ()
            example.served, example.also_served = self._own_answer(*answers), ()
            is_scored = example.served and example.y is not None and _is_representative(answers)
            self.learn(offset, example, self._checked_target(example.y) if is_scored else None)
        if example.time_ms is not None and example.labelled_ms is not None:
            self._learned_until = extended(
                self._learned_until, example.time_ms, example.labelled_ms
            )

    def learn(self, offset: int, example: Example, label: Target | None) -> None:
        """Queues an example whose served answer, if any, is this learner's and is valid.

        `label` is the checked label by which that answer is scored.
        """
        served, lag = example.served, self._lags.lag_of(example)
        if served and served.examples is not None:
            lag = max(lag, self.scorer.examples - served.examples)
        try:
            self.scorer.add(offset, example, lag)
        except InvalidInputError as error:
            if isinstance(example, Unlabelled):
                error.args = (f"{error}: {example.why}",)
            raise
        if (self.learner.takes_lags or self.calibrator) and example.weight:
            self._lags.add(example)
        if served and label is not None:
            value = self.scorer.last_value
            self._served.add(offset, label, served, weight=example.weight, value=value)
        self._backtester.add(offset, example, self.scorer.examples)
        if example.is_history and self.scorer.examples == 1:
            self.began_with_history = True

    def add_provisional(self, example: ProvisionalExample) -> None:
        """Queues a provisional example. An invalid one raises before any state changes."""
        if not example.weight:
            return
        if not (self.has_taken_provisional or self.learner.has_provisional_rows):
            # A model that starts in mid-stream would see only the positives among earlier events.
            if example.labelled_ms is not None:
                return
            example.incomplete_until_ms = max(example.incomplete_until_ms or 0, example.time_ms - 1)
        self.scorer.add_provisional(example)
        self.has_taken_provisional = True
        if example.labelled_ms is not None:
            self._backtester.note_report(example.labelled_ms)

    def add_late_answer(self, offset: int, late: LateAnswer) -> None:
        answers = late.served, *late.also_served
        if (served := self._own_answer(*answers)) and _is_representative(answers):
            self._served.add(offset, self._checked_target(late.y), served, weight=late.weight)

    def was_imported(self, example: Example | ProvisionalExample) -> bool:
        """Tells whether the model had learned this example of a relay before it was imported."""
        until, event_ms, label_ms = self._imported_until, example.time_ms, example.labelled_ms
        if until and isinstance(example, ProvisionalExample):
            # The imported model has had provisional examples up to the end of its data.
            end_ms = until.event_ms if until.label_ms == ANY_TIME else until.label_ms
            return example.time_ms <= until.event_ms or (label_ms or example.time_ms) <= end_ms
        if until is None or event_ms is None or label_ms is None:
            return False
        return until.covers(event_ms, label_ms)

    def flush(self, last_offset: int) -> Scores:
        """Learns the queued examples, and returns their scores."""
        scores = (self._forecaster or self.scorer).flush(last_offset)
        for row, answer in self._backtester.take_answers(scores):
            weight = scores.weights[row] if scores.weights else UNIT_WEIGHT
            value = scores.values[row] if scores.values else 0.0
            position, label = scores.positions[row], scores.y[row]
            self._served.add(position, label, answer, "backtested", weight, value)
        scores.is_censored = self._options.decision.is_censored
        self._served.move_into(scores, classes := self.learner.classes)
        if classes:
            scores.totals["classes"] = len(classes)
        scores.totals |= self._backtester.totals()
        return scores

    def finish_replay(self) -> None:
        """Learns the queued examples, whose scores have been sent before."""
        self._backtester.discard_queued()
        self.flush(0)

    def state(self) -> SavedStream:
        return SavedStream(
            self.learner.to_bytes(),
            self.scorer.probes,
            label_times_ms=self._lags.state(),
            interval=self.calibrator.state() if self.calibrator else None,
            horizon=self._options.horizon,
            forecasts=list(self._forecasts.waiting) if self._forecasts else [],
            learned_until=self._learned_until,
            imported_until=self._imported_until,
            backtest=self._backtester.state,
            began_with_history=self.began_with_history,
        )

    def _own_answer(self, *answers: ServedAnswer) -> ServedAnswer | None:
        for answer in answers:
            if answer.learner == self._options.name:
                if answer.y is not None:
                    self._checked_target(answer.y)
                return answer
        return None

    def _checked_target(self, target: object) -> Target:
        return checked_target(target, self._options.task, self._options.limits)


def _is_representative(answers: Sequence[ServedAnswer]) -> bool:
    """Returns False for a blocked event in a job that explores.

    The weights of the explored events already account for it, so scoring it would count it twice.
    """
    return not any(answer.blocked and answer.propensity for answer in answers)
