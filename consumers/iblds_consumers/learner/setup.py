"""Defines what a learner records of its options, so that a command can replay its log."""

import msgspec

from iblds.storage.formats import Format
from iblds.wire.fields import Fields
from iblds.wire.records import MessageLimits
from iblds_consumers.learner.saved import ProcessorConfig


class LearnerSetup(msgspec.Struct, frozen=True):
    """The options of a learner's most recent worker that decide what a record does to a model."""

    config: ProcessorConfig
    fields: Fields
    message_limits: MessageLimits
    has_template: bool


SETUP_FORMAT = Format("learner setup", b"lset", LearnerSetup)
