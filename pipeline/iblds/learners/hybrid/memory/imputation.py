"""Learns an explored event with less noise than its full weight would bring.

An event with the propensity 0.05 stands for 20 flagged events, but it has only one label. That
label gets a part of the weight. The rest goes to imputed rows: copies of the event, one for each
class, which share it by the probabilities that the model gave the event. This is the doubly robust
estimator with shrinkage (Su, Dimakopoulou, Krishnamurthy and Dudik 2020).

A user's weights are never shrunk, since they may depend on the label.
"""

import numpy as np

from iblds.learners.hybrid.memory.arrays import IMPUTED, Memory, Sample
from iblds.learners.rows.model import EncodedBatch

# The label of an event that stands for n gets the weight n ** (1 - _SHRINKAGE). In simulations,
# the square root of n gave a slightly lower log loss, but also a lower recall.
_SHRINKAGE = 1 / 3


def _label_share(propensity: float) -> float:
    """Returns the share of an explored event's weight that belongs to its own label."""
    return float(propensity**_SHRINKAGE)


def with_shrunk_weights(batch: EncodedBatch) -> EncodedBatch:
    weights = batch.targets.weights.copy()
    for row, propensity in batch.propensities.items():
        weights[row] *= _label_share(propensity)
    return batch._replace(targets=batch.targets._replace(weights=weights))


def imputed_rows(memory: Memory, number: int, propensity: float) -> Sample:
    """Returns the imputed rows for the explored event that the kernel has just sampled.

    They keep the event's key, priority and draw, so they are erased and sampled with it.
    """
    sample, classes = memory.sample, int(memory.tally["classes"][0])
    # An event without votes has no probabilities to impute from.
    copies = np.full(classes if sample.rows["vote_chance"][number] else 0, number)
    imputed = Sample._make([*(array[..., copies] for array in sample[:-1]), sample.by_key])
    rows = imputed.rows
    rows["target"] = np.arange(len(copies))
    rows["weight"] *= (1 / _label_share(propensity) - 1) * memory.scratch.prediction[: len(copies)]
    # They are no evidence, so the calibration and the estimate of the delays leave them out.
    rows["status"], rows["vote_chance"], rows["delay_ms"] = IMPUTED, 0, -1
    return imputed
