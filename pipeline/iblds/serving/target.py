"""Defines the settings that say what kind of target is predicted."""

from contextlib import suppress
from dataclasses import dataclass

from iblds.core.model import TaskKind
from iblds.errors import SettingsError, quoted
from iblds.settings import setting

# The relay stores each answer with its event, in limited space.
_MAX_LEVELS = 20


@dataclass(frozen=True)
class TargetSpec:
    """Specifies the target: a class or a number, with optional bounds, quantiles and horizon."""

    task: TaskKind = setting("classification", "Whether to predict a class or a number.")
    interval: float | None = setting(
        None, "For regression, add prediction intervals with this coverage, such as 0.9."
    )
    quantiles: tuple[str, ...] = setting(
        (), "For regression, add the quantiles at these levels to each answer, such as 0.5,0.9."
    )
    horizon: str | None = setting(
        None,
        "For regression, forecast the label field this far ahead: "
        "a duration such as 1h, or a count of records.",
    )

    def __post_init__(self) -> None:
        if self.interval is not None and not 0 < self.interval < 1:
            raise SettingsError(f"--interval must lie between 0 and 1, not {self.interval}")
        if self.task != "regression" and (self.interval or self.quantiles or self.horizon):
            raise SettingsError("--interval, --quantiles and --horizon need --task regression")
        levels = sorted(set(map(_level_of, self.quantiles)))
        if len(levels) > _MAX_LEVELS:
            raise SettingsError(f"--quantiles takes up to {_MAX_LEVELS} levels, not {len(levels)}")
        object.__setattr__(self, "quantiles", tuple(map(repr, levels)))

    @property
    def needs_spreads(self) -> bool:
        return bool(self.interval or self.quantiles)


def _level_of(text: str) -> float:
    with suppress(ValueError):
        if 0 < (level := float(text)) < 1:
            return level
    raise SettingsError(f"--quantiles takes levels between 0 and 1, not {quoted(text)}")
