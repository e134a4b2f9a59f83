"""Defines the snapshot of one stream of the learner consumer."""

import msgspec

from iblds.core.model import TaskKind
from iblds.limits import Limits
from iblds.metrics.drift.probes import Probe
from iblds.serving.decision import Decision
from iblds.serving.horizon import Forecast, Horizon
from iblds.serving.intervals import CalibrationState
from iblds.serving.job_interface import LearnedUntil
from iblds.storage.formats import Format
from iblds_consumers.learner.backtester import BacktestState
from iblds_consumers.learner.join_buffer import JoinBufferState, WaitingLimits


class ProcessorConfig(msgspec.Struct, frozen=True):
    """The options that decide how an event changes a stream. A journal is replayed under them."""

    spec: str
    name: str
    limits: Limits
    waiting_limits: WaitingLimits
    shares_topic: bool
    task: TaskKind
    decision: Decision = msgspec.field(name="positive")
    interval: float | None
    horizon: Horizon | None
    quantiles: tuple[str, ...] = ()


class SavedStream(msgspec.Struct):
    """The snapshot of one stream: its model, and the state that is kept beside the model."""

    model: bytes
    probes: list[Probe] = []
    join_buffer: JoinBufferState = msgspec.field(default_factory=JoinBufferState, name="room")
    label_times_ms: list[int] = msgspec.field(default_factory=list, name="labelled")
    interval: CalibrationState | None = None
    horizon: Horizon | None = None
    forecasts: list[Forecast] = []
    config: ProcessorConfig | None = msgspec.field(default=None, name="rules")
    field_options: dict[str, str] = {}
    """The options that made the model's features. An imported model has none yet."""
    learned_until: LearnedUntil | None = None
    imported_until: LearnedUntil | None = None
    """How far the model had learned when it was imported. These examples are skipped."""
    forwarded: dict[str, int] = {}
    """For each other partition, the offset of the last record that was taken from it."""
    backtest: BacktestState = msgspec.field(default_factory=BacktestState)
    began_with_history: bool = False
    """Whether the model's first example was part of a job's history."""


STREAM_FORMAT = Format("learner stream", b"lstr", SavedStream)
