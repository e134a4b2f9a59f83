"""The text layer's state and input, as the named tuples of arrays that compiled code receives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iblds.learners.hybrid.arrays import Mixer
from iblds.search.arrays import Doubles, Floats, Ints, Records, record_type

MAX_WEIGHTS = 2**21
MAX_TOKENS = 2**16
PENDING_LENGTH = 2**20

TOKEN = record_type(ints="hash start end", doubles="value")
"""A word, a pair of words or a character n-gram, with its span in `Documents.characters`."""
COUNTERS = record_type(
    ints="updates pending_start pending_end", doubles="log_odds gain gain_power usual_gain"
)
"""The layer's own counters. A gain is a log likelihood with the words minus that without them.

- `updates` counts the changes of single weights.
- `pending_start` and `pending_end` are positions in `pending`.
- `log_odds` weighs the mixer's answer against that of the other layers.
- `gain` and `gain_power` sum the linear model's gains, and their squares, since the last upkeep.
- `usual_gain` is a moving average of `gain` at upkeep.
"""
# An entry of `pending` starts with its example's number, its count of classes and that of tokens.
# The error of each class follows, and then the hash and the step of each token.
ENTRY_HEADER = 3


class Documents(NamedTuple):
    """The normalised texts of a batch."""

    characters: NDArray[np.uint32]
    bounds: Ints
    """Text j spans the characters from `bounds[j]` up to `bounds[j + 1]`."""
    salts: Ints
    """A hash of each text's field, so that a word has separate weights in each field."""
    rows: Ints
    """For each row, its first text and the one after its last. Rows may share their texts."""


class TokenWorkspace(NamedTuple):
    """Scratch space for the tokens of one row."""

    tokens: Records
    seen: Ints
    """An open-addressing set of the hashes of one text."""
    scripts: Ints
    """The ranges of `UNSPACED_SCRIPTS`, in ascending order."""


class TextScratch(NamedTuple):
    """The fields of `Scratch` that a mixer uses."""

    scores: Doubles
    direction: Doubles
    gain: Doubles


class TextState(NamedTuple):
    """Everything that the text layer's kernels work on. Table lengths are powers of two."""

    tally: Records
    """A `TALLY` of the rows with text. In regression, its targets are the residuals."""
    counters: Records
    weights: Floats
    """A token's weights start at its hash, one for each class, and overlap those of others."""
    gradient_powers: Floats
    """The decaying sum of each token's squared gradients."""
    lagging_weights: Floats
    """The weights without the pending updates. It is empty until labels are late."""
    pending: Doubles
    """A ring buffer of the updates that `lagging_weights` lacks."""
    mixer: Mixer
    scratch: TextScratch
