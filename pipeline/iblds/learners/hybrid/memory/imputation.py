"""Learns an explored event with less noise than its full weight would bring.

An event with the propensity 0.05 stands for 20 flagged events, but it has only one label. That
label gets a part of the weight. The rest goes to imputed rows: copies of the event, one for each
class, which share it by the probabilities that the model gave the event. This is the doubly robust
estimator with shrinkage (Su, Dimakopoulou, Krishnamurthy and Dudik 2020).

The calibration has few coefficients, so it can bear more noise. It takes the label with the whole
weight, up to a limit, and so corrects the bias that the imputed rows leave in the trees.

A user's weights are never shrunk, since they may depend on the label.
"""

import numpy as np

from iblds.learners.hybrid.memory.arrays import IMPUTED, Memory, Sample
from iblds.learners.hybrid.memory.sample import chance_of
from iblds.learners.hybrid.sample_weights import label_share

# In simulations, restoring weights of 100 and more let a few labels spoil the calibration.
_MAX_RESTORED_WEIGHT = 20


def restore_calibration_weight(memory: Memory, number: int, propensity: float) -> None:
    """Undoes the shrinkage of a sampled row for the calibration, which divides by `vote_chance`.

    The row loses some of that weight again if thinning later lowers its chance of staying.
    """
    row, restored_share = memory.sample.rows[number], min(_MAX_RESTORED_WEIGHT * propensity, 1)
    shrinkage = min(label_share(propensity) / restored_share, 1)
    row["vote_chance"] *= shrinkage * chance_of(row, memory.tally[0])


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
    rows["weight"] *= (1 / label_share(propensity) - 1) * memory.scratch.prediction[: len(copies)]
    # They are no evidence, so the calibration and the estimate of the delays leave them out.
    rows["status"], rows["vote_chance"], rows["delay_ms"] = IMPUTED, 0, -1
    return imputed
