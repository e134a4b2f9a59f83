"""Defines the options that all streams of a learner share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from zlib import crc32

from msgspec.structs import replace

from iblds.core.model import TaskKind
from iblds.job.identity import feature_options_of
from iblds.learners.facade import Learner
from iblds.learners.registry import create_learner
from iblds.learners.saved import MODEL_FORMAT
from iblds.limits import Limits
from iblds.serving.decision import Decision
from iblds.serving.horizon import Horizon
from iblds.settings import storable
from iblds.wire.decoder import Decoder
from iblds_consumers.learner.join_buffer import WaitingLimits
from iblds_consumers.learner.saved import ProcessorConfig


@dataclass(frozen=True)
class LearnerOptions:
    """The options of a learner, and the models that they describe."""

    spec: str
    name: str
    """The value of `learner` in answers and metrics."""
    decoder: Decoder
    limits: Limits = field(default_factory=Limits)
    waiting_limits: WaitingLimits = field(default_factory=WaitingLimits)
    shares_topic: bool = False
    """Whether examples and queries share one topic, where a record with a label is an example."""
    task: TaskKind = "classification"
    decision: Decision = field(default_factory=Decision)
    interval: float | None = None
    horizon: Horizon | None = None
    quantiles: tuple[str, ...] = ()
    template: bytes | None = None
    """A saved model from which each new stream starts."""
    has_relay: Callable[[], bool] = field(default=lambda: False, compare=False)
    """Tells whether a relay joins the labels, so that the learner must not."""

    @cached_property
    def config(self) -> ProcessorConfig:
        """The options that are stored in each snapshot."""
        config = ProcessorConfig(
            *(getattr(self, option) for option in ProcessorConfig.__struct_fields__)
        )
        return replace(
            config, limits=storable(self.limits), waiting_limits=storable(self.waiting_limits)
        )

    @cached_property
    def field_options(self) -> dict[str, str]:
        return feature_options_of(self.decoder.fields)

    @cached_property
    def checksum(self) -> int:
        """A checksum of the options under which the same records give a different model."""
        options = self.spec, self.task, self.field_options, self.horizon
        return crc32(self.template or b"", crc32(ascii(options).encode()))

    def blank_learner(self) -> Learner:
        """Returns an untrained learner, ignoring the template."""
        return create_learner(self.spec, limits=self.limits, task=self.task)

    def restored_learner(self, model: bytes) -> Learner:
        learner = self.blank_learner()
        learner.restore(MODEL_FORMAT.deserialize(model))
        return learner

    def new_learner(self) -> Learner:
        """Returns the learner for a new stream, restored from the template if there is one."""
        learner = self.blank_learner()
        if self.template is not None:
            learner.restore(MODEL_FORMAT.deserialize(self.template))
        return learner
