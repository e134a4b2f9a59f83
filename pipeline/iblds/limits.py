"""Limits what one model accepts, so that no input can make the model grow without bound."""

from dataclasses import dataclass

from iblds.settings import check_ranges, setting

# The largest magnitude of a feature or target. Squared differences must stay finite.
MAX_MAGNITUDE = 1e100
# The maximum number of cells in the table that counts examples by category and class.
MAX_CATEGORY_TABLE_CELLS = 10_000_000


@dataclass(frozen=True)
class Limits:
    """Upper bounds on the features, categories, classes and text that one model accepts."""

    max_features: int = setting(
        1_000,
        "The maximum number of features in one stream, beyond which rare ones are evicted.",
        minimum=1,
    )
    max_categories: int | None = setting(
        None,
        "The maximum number of categories of one feature, beyond which rare ones are evicted. "
        "The default is 1,000, or 10,000 for hybrid.",
        minimum=1,
    )
    max_classes: int = setting(1_000, "The maximum number of classes in one stream.", minimum=1)
    max_text: int = setting(
        1_000,
        "The maximum number of characters in a name, category, label or id. Not for --text.",
        minimum=1,
    )

    def __post_init__(self) -> None:
        check_ranges(self)
