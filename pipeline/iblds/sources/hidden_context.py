"""Turns a static data set into a drifting one by hiding a feature (IBL-DS paper, section 5.7.1)."""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import inf, log

import numpy as np

from iblds.core.events import Example
from iblds.core.values import class_key
from iblds.errors import InvalidInputError, listed, quoted
from iblds.wire.fields import find_name

_BINS = 10


def hide_context(examples: list[Example], feature: str, seed: int) -> tuple[str, list[Example]]:
    """Shuffles the examples, sorts them by a feature and drops that feature.

    Returns the feature's name and the new examples. The name "auto" picks the feature that
    correlates most with the label.
    """
    names = list(dict.fromkeys(name for example in examples for name in example.x))
    hidden = find_name([feature], names)
    if hidden is None and feature == "auto" and names:
        labels = [class_key(example.y) for example in examples]
        hidden = max(reversed(names), key=lambda n: _correlation(_ranks(examples, n), labels))
    if hidden is None:
        raise InvalidInputError(
            f"--hidden-context names {quoted(feature)}, but the features are {listed(names)}"
        )
    ranks = _ranks(examples, hidden)
    order = sorted(np.random.default_rng(seed).permutation(len(examples)), key=ranks.__getitem__)
    return hidden, [
        Example(
            {k: v for k, v in examples[index].x.items() if k != hidden},
            examples[index].y,
            weight=examples[index].weight,
        )
        for index in order
    ]


def _ranks(examples: list[Example], name: str) -> list[float]:
    """Returns a sort key for each example's value of the feature.

    Numbers sort by value, with missing values last. Categories sort in order of first appearance.
    """
    values = [example.x.get(name) for example in examples]
    if all(isinstance(value, int | float | None) for value in values):
        return [inf if value is None or value != value else value for value in values]
    order = {text: index for index, text in enumerate(dict.fromkeys(map(str, values)))}
    return [order[str(value)] for value in values]


def _correlation(ranks: list[float], labels: list[Hashable]) -> float:
    """Returns the symmetrical uncertainty, which the paper's feature selection uses."""
    if len(set(ranks)) > _BINS:
        edges = np.quantile(ranks, np.arange(1, _BINS) / _BINS, method="lower")
        ranks = np.searchsorted(edges, ranks).tolist()
    entropy_sum = _entropy(ranks) + _entropy(labels)
    joint_entropy = _entropy(list(zip(ranks, labels, strict=True)))
    return round(2 * (entropy_sum - joint_entropy) / entropy_sum, 9) if entropy_sum else 0.0


def _entropy(values: Sequence[Hashable]) -> float:
    return -sum(n / len(values) * log(n / len(values)) for n in Counter(values).values())
