"""What a checkpoint holds of one stream of the learner consumer."""

import msgspec

from iblds.evaluation.drift import Probe
from iblds.evaluation.horizon import Forecast, Horizon
from iblds.evaluation.intervals import IntervalState
from iblds.storage.formats import Format
from iblds_consumers.learning.waiting import RoomState


class SavedStream(msgspec.Struct):
    model: bytes
    probes: list[Probe] = []
    room: RoomState = msgspec.field(default_factory=RoomState)
    labelled: list[int] = []
    interval: IntervalState | None = None
    horizon: Horizon | None = None
    forecasts: list[Forecast] = []


STREAM_FORMAT = Format("learner stream", b"lstr", SavedStream)
