"""Bounds on what one model accepts, so that no input can make it grow without end."""

from dataclasses import dataclass

from iblds.settings import check_ranges, setting

# Squares of differences must stay finite.
LARGEST_NUMBER = 1e100
# Cells of the table that counts each class under each category.
LARGEST_CATEGORY_TABLE = 10_000_000


@dataclass(frozen=True)
class Limits:
    max_features: int = setting(1_000, "Features in one stream.", least=1)
    max_categories: int | None = setting(
        None,
        "Categories of one feature; else 1,000, or 10,000 for hybrid. Rare ones give way.",
        least=1,
    )
    max_classes: int = setting(1_000, "Classes in one stream.", least=1)
    max_text: int = setting(1_000, "Characters in a name, category, label or id.", least=1)

    def __post_init__(self) -> None:
        check_ranges(self)
