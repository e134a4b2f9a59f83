"""What an evaluation is asked to do. The command and `iblds.evaluate` build the same request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from iblds.errors import SettingsError, quoted
from iblds.job.definition import JOB_LEARNER, PLAIN_LEARNER, Job, is_hybrid
from iblds.job.labels import span_ms
from iblds.kafka.settings import KafkaSettings
from iblds.limits import Limits
from iblds.sources.options import FileOptions, StreamOptions
from iblds.wire.records import MessageLimits

_MAX_DELAY_ROWS = 10**9


@dataclass(frozen=True)
class Delay:
    """How late labels are: by a number of rows, or by a span of time."""

    rows: int = 0
    span: str | None = None

    @classmethod
    def parse(cls, value: object) -> "Delay":
        text = str(value).strip()
        if isinstance(value, Integral) or text.isdecimal():
            if len(text) < 11 and text.isdecimal() and int(text) <= _MAX_DELAY_ROWS:
                return cls(rows=int(text))
        elif text[-1:].isalpha():
            span_ms("--delay", text)
            return cls(span=text)
        raise SettingsError(
            f"--delay must be a count of up to {_MAX_DELAY_ROWS:,} rows, or a span such as 1d, "
            f"not {quoted(value)}"
        )

    @property
    def milliseconds(self) -> int:
        return span_ms("--delay", self.span) if self.span else 0


@dataclass(frozen=True)
class EvaluationRequest:
    """The data, the job and the options of one evaluation."""

    source: Any
    """A name, a path, or data in Python. None stands for the job's own topics."""
    job: Job
    labels: Any = None
    """A second source, which holds the labels."""
    delay: Delay = field(default_factory=Delay)
    is_job_complete: bool = False
    """A job from a file, or a `Job` object, runs as it is. Otherwise its fields are inferred."""
    explicit: frozenset[str] = frozenset()
    """The options that were given for this evaluation, and not by the job."""
    learners: tuple[str, ...] = ()
    """The specs of the learners, unless the default one runs."""
    lookup_frames: Mapping[str, Any] = field(default_factory=dict)
    """By their option, the tables of lookups that are data in Python."""
    wants_report: bool = False
    """Whether to collect what the HTML report shows, which takes some time."""
    probes_own_models: bool = True
    """Whether the report may put further queries to a user's own model, to rank its features."""
    stream_options: StreamOptions = field(default_factory=StreamOptions)
    file_options: FileOptions = field(default_factory=FileOptions)
    limits: Limits = field(default_factory=Limits)
    message_limits: MessageLimits = field(default_factory=MessageLimits)
    kafka: KafkaSettings = field(default_factory=KafkaSettings)

    def __post_init__(self) -> None:
        if self.source is None and self.labels is not None:
            raise SettingsError("--labels goes with a file of events: name that file as SOURCE")
        if self.job.target.horizon and (self.delay != Delay() or self.labels is not None):
            raise SettingsError(
                "--horizon takes its labels from later rows: leave out --delay and --labels"
            )
        if self.delay.rows and (self.source is None or self.asks_for_times):
            raise SettingsError(
                "this evaluation goes by the events' times, so --delay must be a span such as 1d"
            )

    @property
    def runs_job(self) -> bool:
        has_label_times = self.labels is not None or self.job.labels.label_time is not None
        return self.is_job_complete or has_label_times

    @property
    def default_learner(self) -> str:
        return PLAIN_LEARNER if self.job.suits_plain_learner and not self.runs_job else JOB_LEARNER

    @property
    def infers_entities(self) -> bool:
        has_hybrid = any(map(is_hybrid, self.learners or [self.default_learner]))
        return has_hybrid and not (self.is_job_complete or self.stream_options.hidden_context)

    @property
    def asks_for_times(self) -> bool:
        """Whether the options make sense only for events in the order of time."""
        given = {name for name, value in vars(self.job.labels).items() if value is not None}
        given &= self.explicit if self.is_job_complete else given
        needs_clock = given or self.job.decision.budget or self.job.decision.blocking
        return self.labels is not None or self.delay.span is not None or bool(needs_clock)
