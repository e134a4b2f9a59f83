"""The options that give each event more than its own fields."""

from dataclasses import dataclass

from iblds.errors import SettingsError
from iblds.settings import setting
from iblds.wire.fields import fold_name

MAX_ENTITIES = 16
NO_ENTITIES = "none"


@dataclass(frozen=True)
class Enrichment:
    """The fields whose history becomes features of each event."""

    entities: tuple[str, ...] = setting(
        (), "Fields such as card, whose earlier events and labels become features, or none."
    )

    def __post_init__(self) -> None:
        if len(self.entity_fields) > MAX_ENTITIES:
            raise SettingsError(f"--entities takes {MAX_ENTITIES} fields at most")

    @property
    def entity_fields(self) -> tuple[str, ...]:
        """The entities in one order, however the option lists them."""
        by_key = {fold_name(name): name for name in self.entities}
        return () if set(by_key) == {NO_ENTITIES} else tuple(by_key[key] for key in sorted(by_key))

    def __bool__(self) -> bool:
        return bool(self.entity_fields)
