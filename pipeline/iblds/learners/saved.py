"""Defines the stored form of a model, which can be read without importing the model's code."""

from typing import Any

import msgspec
import numpy as np

from iblds.core.model import TaskKind
from iblds.core.values import Identifier, Label
from iblds.entities.saved import SavedHistory
from iblds.features.encoding.categories import Categories
from iblds.features.encoding.columns import ColumnsState
from iblds.features.encoding.usage import UsageState
from iblds.features.floor import TargetFloor
from iblds.serving.intervals import CalibrationState
from iblds.serving.job_interface import JobInterface
from iblds.storage.formats import Format


class KindEvidence(msgspec.Struct, array_like=True):
    """What a feature of a user's model has held since it got its kind."""

    uses: int = 0
    categories: list[str] = []


class PluginState(msgspec.Struct):
    """The serialized state of a user's model."""

    examples: int
    data: bytes
    signature: bytes | None
    """The signature if `data` is a pickle, or None if the model's `to_bytes` wrote `data`."""
    evidence: dict[str, KindEvidence] = {}
    aliases: dict[str, str] = {}
    """The name under which the model gets each feature that has changed its kind."""


class SavedModel(msgspec.Struct, omit_defaults=True):
    """Everything that `Learner.to_bytes` stores: the settings, the schema and the model's state."""

    learner: str
    settings: dict[str, Any]
    columns: dict[str, bool]
    """Whether each feature is categorical."""
    classes: list[Label]
    task: TaskKind = "classification"
    features: ColumnsState | None = None
    spelling_leads: dict[int, int] = {}
    floor: TargetFloor | None = None
    # The state of a built-in model
    usage: UsageState | None = None
    categories: dict[int, Categories] = {}
    category_uses: list[float] = []
    category_introducers: dict[int, int] = {}
    arrays: dict[str, np.ndarray] = {}  # type: ignore[type-arg, unused-ignore]
    ids: dict[int, Identifier] = {}
    fingerprints: dict[int, tuple[int, ...]] = {}
    # The state of a user's model
    plugin: PluginState | None = None
    # How the job that trained it reads events and decides
    job: JobInterface | None = None
    entity_history: SavedHistory | None = None
    calibration: CalibrationState | None = None


MODEL_FORMAT = Format("model", b"modl", SavedModel)


def with_job(
    model: bytes,
    job: JobInterface | None,
    history: SavedHistory | None = None,
    calibration: CalibrationState | None = None,
) -> bytes:
    """Returns a saved model with this job in place of the one it has. A worker's model has none."""
    saved = MODEL_FORMAT.deserialize(model)
    has_history = history or saved.entity_history
    if (saved.job, saved.calibration) == (job, calibration) and not has_history:
        return model
    saved.job, saved.entity_history, saved.calibration = job, history, calibration
    return MODEL_FORMAT.serialize(saved)
