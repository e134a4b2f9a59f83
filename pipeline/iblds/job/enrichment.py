"""The options that give each event more than its own fields."""

from dataclasses import dataclass

from iblds.errors import SettingsError
from iblds.lookups.spec import Lookup, parse_lookups
from iblds.settings import setting
from iblds.wire.fields import fold_name

MAX_ENTITIES = 16
NO_ENTITIES = "none"


@dataclass(frozen=True)
class Enrichment:
    """The fields whose history becomes features of each event, and the tables that it joins."""

    entities: tuple[str, ...] = setting(
        (), "Fields such as card, whose earlier events and labels become features, or none."
    )
    lookup: tuple[str, ...] = setting(
        (),
        "A topic or a file, and the field whose value finds each event's row there.",
    )

    def __post_init__(self) -> None:
        parse_lookups(self.lookup)
        if len(self.entity_fields) > MAX_ENTITIES:
            raise SettingsError(f"--entities takes {MAX_ENTITIES} fields at most")

    @property
    def entity_fields(self) -> tuple[str, ...]:
        """The entities in one order, however the option lists them."""
        by_key = {fold_name(name): name for name in self.entities}
        return () if set(by_key) == {NO_ENTITIES} else tuple(by_key[key] for key in sorted(by_key))

    @property
    def lookups(self) -> tuple[Lookup, ...]:
        return parse_lookups(self.lookup)

    def __bool__(self) -> bool:
        return bool(self.entity_fields or self.lookup)
