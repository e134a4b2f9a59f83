"""Works out how large the short-term layers' arrays must be, and grows them."""

from operator import gt
from typing import Any

import numpy as np

from iblds.features.encoding.schema import Schema
from iblds.learners.hybrid import kernel, layout, target_statistics, trees
from iblds.learners.hybrid.arrays import SHARED_INPUTS
from iblds.learners.hybrid.layout import Sizes
from iblds.learners.hybrid.mapping import MIN_MAPPED_BYTES, grown_lazily
from iblds.search.arrays import Arrays, grown

# Array rows are padded by this much, since rows a power of two apart compete for cache sets.
_ROW_PADDING = 64
_MAX_WINDOW_GROWTH = 32


class Sizer:
    """Follows a growing schema and the count of examples, for the settings `size` and `window`."""

    def __init__(self, schema: Schema, size: int, window: int) -> None:
        self._schema, self._size, self._window = schema, size, window
        self.first_inputs = [SHARED_INPUTS]
        """The first input of each column, and then the count of all inputs."""
        self._max_learned = 0
        """The count of examples up to which the latest padded sizes suffice."""

    def exact_sizes(self, tally: Any, copies: int) -> Sizes:
        """Returns the sizes that the schema and `tally` need, without spare capacity."""
        learned, schema, first_inputs = int(tally["learned"]), self._schema, self.first_inputs
        for column in range(len(first_inputs) - 1, len(schema.names)):
            first_inputs.append(first_inputs[-1] + (3 if column in schema.categorical else 1))
        has_pairs = learned > target_statistics.EXAMPLES_BEFORE_PAIRS
        return Sizes(
            width=len(schema.names),
            inputs=first_inputs[-1],
            classes=max(len(schema.classes), 2),
            codes=len(schema.column_of_code),
            cases=min(learned, int(tally["ring_length"])),
            rows=min(learned, self._window),
            trees=min(int(tally["steps"]), trees.TREES),
            pairs=target_statistics.PAIR_SLOTS * has_pairs,
            copies=copies,
        )

    def padded_sizes(self, learned: int, copies: int) -> Sizes:
        """Returns sizes for `learned` examples, with spare capacity."""
        self._max_learned = learned + max(learned // 2, 16)
        ring = self._size * (kernel.MULTICLASS_RING_FACTOR if len(self._schema.classes) > 2 else 1)
        if self._max_learned > max(ring, self._window, 100_000):
            self._max_learned = 2**62
        ahead = {"learned": self._max_learned, "steps": self._max_learned, "ring_length": ring}
        sizes = self.exact_sizes(ahead, copies)
        # A large window gets all its rows at once, since copying it would hold up queries.
        is_large = 4 * sizes.inputs * sizes.rows >= MIN_MAPPED_BYTES
        if is_large and self._window <= _MAX_WINDOW_GROWTH * sizes.rows:
            sizes = sizes._replace(rows=self._window)
        return sizes._replace(
            codes=sizes.codes * 5 // 4 + 16,
            cases=sizes.cases + _ROW_PADDING,
            rows=sizes.rows + _ROW_PADDING,
        )

    def is_outgrown(self, capacity: Sizes, learned: int) -> bool:
        """`capacity` must be the latest padded sizes."""
        schema = self._schema
        return (
            learned > self._max_learned
            or len(schema.names) > capacity.width
            or len(schema.column_of_code) > capacity.codes
            or len(schema.classes) > capacity.classes
        )

    def resize(self, arrays: Arrays, capacity: Sizes) -> None:
        """Replaces the arrays by ones of these sizes, with the same contents."""
        used_inputs = arrays["tally"]["inputs"][0]
        for name, (dtype, sizes, fill) in layout.shapes(capacity).items():
            array = arrays.get(name, np.zeros((0,) * len(sizes), dtype))
            kept = array[tuple(map(slice, sizes))] if any(map(gt, array.shape, sizes)) else array
            if name not in layout.BY_INPUT_AND_SLOT:
                arrays[name] = grown(kept, *sizes, fill=fill)
                continue
            arrays[name] = larger = grown_lazily(kept, *sizes)
            if fill:  # the kernel writes an input that is in use before it reads it
                larger[len(kept) :] = larger[used_inputs:, kept.shape[1] :] = fill
        arrays["columns"]["is_categorical"] = [
            i in self._schema.categorical for i in range(capacity.width)
        ]
        arrays["columns"]["first_input"] = self.first_inputs[:-1]
