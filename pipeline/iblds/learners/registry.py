"""Every learner by name. A module is imported only when its learner is asked for."""

from dataclasses import asdict
from importlib import import_module
from typing import TYPE_CHECKING, Any

from iblds.errors import SettingsError, SnapshotError, quoted
from iblds.limits import Limits

if TYPE_CHECKING:
    from iblds.learners.base import Learner

LEARNERS = {
    "iblds": ("iblds", "IBLDS"),
    "blend": ("blend", "Blend"),
    "window": ("baselines", "Window"),
    "lwf": ("baselines", "LocallyWeighted"),
    "twf": ("baselines", "TimeWeighted"),
    "knn": ("baselines", "StoreEverything"),
    "selftrain": ("self_training", "SelfTraining"),
}


def learner_class(name: str) -> "type[Learner[Any]]":
    if name not in LEARNERS:
        raise SettingsError(f"there is no learner {quoted(name)}; choose {', '.join(LEARNERS)}")
    module, attribute = LEARNERS[name]
    found: type[Learner[Any]] = getattr(import_module(f"iblds.learners.{module}"), attribute)
    return found


def create_learner(spec: str, *, limits: Limits | None = None, lag: int = 0) -> "Learner[Any]":
    """A new learner from its name and any settings, as in `window:size=200,k=1`.

    `lag` is how many rows late the labels will be, for a learner that has such a setting.
    """
    name, _, listed = spec.partition(":")
    kind = learner_class(name.strip())
    pairs = [item.partition("=") for item in listed.split(",") if item.strip()]
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    if "lag" in kind.settings_type.__dataclass_fields__:
        settings.setdefault("lag", str(lag))
    return kind(limits=limits, **asdict(kind.checked_settings(settings, from_text=True)))


def warm_up(spec: str) -> None:
    """Runs every kernel of a learner once, which compiles it or loads it from the cache."""
    learner = create_learner(spec)
    learner.learn_one({"number": 0.0}, 0)
    learner.predict_one({"number": 0.0})
    load_learner(learner.to_bytes())


def load_learner(data: bytes, *, limits: Limits | None = None) -> "Learner[Any]":
    """The learner that `to_bytes` saved. Raises `SnapshotError` for anything else."""
    from iblds.learners.base import MODEL_FORMAT

    saved = MODEL_FORMAT.open(data)
    if saved.learner not in LEARNERS:
        raise SnapshotError(
            f"the model is of an unknown learner {quoted(saved.learner)}: upgrade iblds"
        )
    return learner_class(saved.learner).restore(saved, limits)
