"""Creates and loads learners by name.

Code is imported only for built-in names and for names that the operator gives, never for another
name found in a saved model.
"""

import json
import re
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from importlib.metadata import entry_points
from os import PathLike
from pkgutil import resolve_name
from typing import Any

from iblds.core.model import TaskKind
from iblds.entities.history import restored_history
from iblds.errors import SettingsError, SnapshotError, quoted
from iblds.learners.facade import Learner, spec_of
from iblds.learners.plugins.guard import guarded
from iblds.learners.plugins.learner import PluginLearner, call_factory
from iblds.learners.rows.learner import RowLearner
from iblds.learners.saved import MODEL_FORMAT, SavedModel
from iblds.limits import Limits
from iblds.serving.intervals import quantile_calibrator

# Each import path names a `RowLearner` class or a factory of an `iblds.Model`.
LEARNERS = {
    "iblds": "iblds.learners.iblds:IBLDS",
    "blend": "iblds.learners.blend:Blend",
    "hybrid": "iblds.learners.hybrid.model:Hybrid",
    "window": "iblds.learners.baselines:Window",
    "lwf": "iblds.learners.baselines:LocallyWeighted",
    "twf": "iblds.learners.baselines:TimeWeighted",
    "knn": "iblds.learners.baselines:StoreEverything",
    "selftrain": "iblds.learners.self_training:SelfTraining",
}
ENTRY_POINT_GROUP = "iblds.learners"

Factory = Callable[..., object]
_IMPORT_PATH = re.compile(r"\s*([\w.]+:[\w.]+)\s*(?::(.*))?", re.DOTALL)


def create_learner(
    spec: str, *, limits: Limits | None = None, lag: int = 0, task: TaskKind = "classification"
) -> Learner:
    """Creates a learner from a spec, such as `window:size=200,k=1`.

    A spec is a name or `package.module:factory`, followed by any settings. `lag` is how many rows
    late the labels will arrive, and applies to built-in learners that have a `lag` setting.
    """
    name, texts = parse_spec(spec)
    factory = find_factory(name)
    if not (isinstance(factory, type) and issubclass(factory, RowLearner)):
        settings = {key: _json_or_text(text) for key, text in texts.items()}
    else:
        if "lag" in (field.name for field in fields(factory.settings_type)):
            texts.setdefault("lag", str(lag))
        settings = vars(factory.checked_settings(texts, from_text=True))
    return build_learner(name, factory, settings, task, limits)


def load_learner(
    data: bytes, *, limits: Limits | None = None, learner: str | None = None
) -> Learner:
    """Loads a learner that `to_bytes` saved. Raises `SnapshotError` for any other data.

    To load a model that is not built in, pass its spec as `learner`, as for `create_learner`.
    """
    if isinstance(data, str | PathLike):
        raise SnapshotError("load_learner takes a model's bytes: read the file first")
    saved = MODEL_FORMAT.deserialize(data)
    if learner is None:
        loaded = _builtin_learner_for(saved, limits)
    else:
        loaded = create_learner(learner, limits=limits, task=saved.task)
    loaded.restore(saved)
    loaded.job, loaded.entity_history = saved.job, restored_history(saved.entity_history)
    loaded.calibrator = quantile_calibrator(saved.calibration)
    return loaded


def parse_spec(spec: str) -> tuple[str, dict[str, str]]:
    """Splits a spec into the learner's name and its settings, whose values are still text."""
    name, _, settings = spec.partition(":")
    name, path = name.strip(), _IMPORT_PATH.fullmatch(spec)
    if path and name not in LEARNERS and name not in _installed():
        name, settings = path[1], path[2] or ""
    pairs = [item.partition("=") for item in settings.split(",") if item.strip()]
    return name, {key.strip(): value.strip() for key, _, value in pairs}


def find_factory(name: str) -> Factory:
    """Imports the factory for a built-in name, an entry point or `package.module:factory`."""
    if name in LEARNERS:
        return resolve_name(LEARNERS[name])  # type: ignore[no-any-return]
    if ":" not in name and name not in _installed():
        raise SettingsError(
            f"there is no learner {quoted(name)}; choose {', '.join(LEARNERS | _installed())}, "
            "or package.module:factory"
        )
    factory = guarded(
        SettingsError, f"importing {name}", resolve_name, _installed().get(name, name)
    )
    if not callable(factory):
        raise SettingsError(f"{name} must be a function or a class that makes a new model")
    return factory  # type: ignore[no-any-return]


def build_learner(
    name: str, factory: Factory, settings: dict[str, Any], task: TaskKind, limits: Limits | None
) -> Learner:
    """Calls the factory, and wraps the result in a `PluginLearner` unless it is a `Learner`."""
    if isinstance(factory, type) and issubclass(factory, RowLearner):
        model: object = factory(limits=limits, task=task, **settings)
    elif isinstance(model := call_factory(name, factory, settings), RowLearner):
        model = load_learner(model.to_bytes(), limits=limits)
    if not isinstance(model, Learner):
        return PluginLearner(name, factory, model, settings, task, limits)
    if model.task != task:
        raise SettingsError(f"{name} is for {model.task}, and cannot do --task {task}")
    return model


def _builtin_learner_for(saved: SavedModel, limits: Limits | None) -> Learner:
    if saved.learner not in LEARNERS:
        if saved.plugin is None:
            raise SnapshotError(
                f"the model was saved by the unknown learner {quoted(saved.learner)}: upgrade iblds"
            )
        raise SnapshotError(
            "code named in a saved model is not imported automatically: if you trust it, pass "
            f"learner={quoted(spec_of(saved.learner, saved.settings))}"
        )
    try:
        factory = find_factory(saved.learner)
        return build_learner(saved.learner, factory, saved.settings, saved.task, limits)
    except (SettingsError, TypeError) as error:
        raise SnapshotError(f"the model has unusable settings: {error}") from None


@cache
def _installed() -> dict[str, str]:
    """Returns the import path of each learner that an installed package registers."""
    entries = entry_points(group=ENTRY_POINT_GROUP)
    return {
        entry.name: f"{entry.module}:{entry.attr}"
        for entry in entries
        if entry.name not in LEARNERS
    }


def _json_or_text(text: str) -> object:
    """Parses a setting as JSON. Invalid JSON, NaN and integers beyond 64 bits stay text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    is_storable = not isinstance(value, int) or abs(value) < 2**63
    return value if is_storable and value == value else text
