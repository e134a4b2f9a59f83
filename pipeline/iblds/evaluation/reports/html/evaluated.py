"""What the report is made from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from iblds.evaluation.recording.recorder import LearnerRecord, Recorder
from iblds.evaluation.request import EvaluationRequest
from iblds.evaluation.runner import EvaluationResult, PreparedEvaluation
from iblds.evaluation.runs import Summary
from iblds.job.definition import Job

View = Literal["detection", "classes", "numbers"]


@dataclass(frozen=True)
class Evaluated:
    """A finished evaluation. Only one whose request `wants_report` has a `recorder`."""

    title: str
    prepared: PreparedEvaluation
    notes: list[str]
    """The notes from before the run. The result has the later ones."""
    result: EvaluationResult

    @property
    def request(self) -> EvaluationRequest:
        return self.prepared.request

    @property
    def job(self) -> Job:
        return self.prepared.job

    @property
    def recorder(self) -> Recorder:
        assert self.result.recorder
        return self.result.recorder

    @property
    def first(self) -> Summary:
        """The figures of the first learner, which the sentences are about."""
        return self.result.summaries[0]

    @cached_property
    def records(self) -> dict[str, LearnerRecord]:
        """By learner, in their given order."""
        names = (summary["learner"] for summary in self.result.summaries)
        return {name: self.recorder.records[name] for name in names}

    @property
    def first_record(self) -> LearnerRecord:
        return self.records[self.first["learner"]]

    @property
    def positive_count(self) -> int:
        """The number of scored events of the positive class, or 0 if there is no such class."""
        if self.view != "detection":
            return 0
        return int(self.first["true_positives"] + self.first["false_negatives"])

    @property
    def class_count(self) -> int:
        """The number of classes among the scored events."""
        return len({label for label, _ in self.first_record.confusion})

    @property
    def label_name(self) -> str | None:
        """The field that holds the label, if one does."""
        return self.job.fields.label or self.prepared.origins[0].label

    @property
    def has_flags(self) -> bool:
        """Whether any learner flagged a scored event."""
        return any("precision" in summary for summary in self.result.summaries)

    @property
    def is_scored(self) -> bool:
        return "accuracy" in self.first or "mae" in self.first

    @property
    def is_backtest(self) -> bool:
        return "periods" in self.first

    @property
    def view(self) -> View:
        if self.job.target.task == "regression":
            return "numbers"
        is_detection = "positive_rate" in self.first and self.recorder.positive is not None
        return "detection" if is_detection else "classes"
