"""Learns the voters' weights with a Kalman filter, which converges fast and keeps adapting."""

import numpy as np

from iblds.learners.hybrid.arrays import Mixer, Scratch
from iblds.learners.hybrid.sample_weights import weighted_rate
from iblds.search.arithmetic import add_scaled, softmax, uniform
from iblds.search.arrays import Doubles, Records
from iblds.search.compiling import compiled, inlined

_RUN_SPAN = 50


@compiled
def mix(mixer: Mixer, voters: int, classes: int) -> None:
    """Sets the mixer's score to the weighted sum of its first `voters` votes."""
    for label in range(classes):
        total = 0.0
        for voter in range(voters):
            total += mixer.weights[voter] * mixer.votes[voter, label]
        mixer.score[label] = total


@compiled
def compute_errors(tally: Records, score: Doubles, target: float, errors: Doubles) -> float:
    """Fills `errors` with the truth minus the prediction, by class.

    Returns the predicted probability of the true class, or 1 under regression.
    """
    if tally.is_regression:
        errors[0], errors[1] = 0, target - score[1]
        return 1.0
    to_probabilities(score, errors)
    true_probability: float = errors[int(target)]
    for label in range(len(errors)):
        errors[label] = (label == int(target)) - errors[label]
    return true_probability


@inlined
def target_signal(tally: Records, target: float, axis: int) -> float:
    """Returns the target as one number.

    Classes after the first two are hashed to a pseudo-random number, which differs for `axis` 0 and
    1.
    """
    if tally.is_regression or target < 2:
        return target
    return 3 * uniform(int(target) * 2 + axis) - 1


@inlined
def effective_sample_weight(tally: Records) -> float:
    """Returns an example's weight, which is below 1 when errors come in runs.

    Late labels cause such runs, and correlated errors carry less information.
    """
    return float(min(1.5 * tally.miss_power / tally.run_power, 1)) if tally.run_power > 0 else 1.0


@inlined
def lagged_sample_weight(tally: Records) -> float:
    """With late labels, what worked on this example says little about current queries."""
    return float(effective_sample_weight(tally) ** 0.9 * (1 - 0.95 * tally.lag / (tally.lag + 20)))


@inlined
def noise_variance(tally: Records) -> float:
    """Returns the variance by which regression errors are scaled.

    The loss is the squared error, since one that discounts large errors would learn the mode of a
    skewed target and not its mean. The long-run error keeps rare large errors in the variance,
    unless they came in a run, as after a shift.
    """
    return float(max(tally.error, tally.miss_power * effective_sample_weight(tally)))


@inlined
def track_errors(
    tally: Records, quick: Doubles, final: Doubles, target: float, weight: float, errors: Doubles
) -> None:
    """Tracks the runs in the errors of the `quick` score, and the size of those of the `final`."""
    compute_errors(tally, quick, target, errors)
    error = errors[1]
    for label in range(2, tally.classes):
        error += errors[label] * target_signal(tally, label, 0)
    _track_error_runs(tally, error * weight)
    if tally.is_regression:
        squared = min((target - final[1]) ** 2, 25 * tally.error + tally.spread)
        tally.error += weighted_rate(max(1 / tally.learned, 0.005), weight) * (
            squared - tally.error
        )


@inlined
def _track_error_runs(tally: Records, error: float) -> None:
    """Updates the statistics that show whether errors come in runs.

    For independent errors, `run_power` and `miss_power` are equal on average.
    """
    rate = max(1 / tally.learned, 5e-4)
    tally.run_mean += (error - tally.run_mean) / _RUN_SPAN
    tally.run_power += rate * (tally.run_mean**2 * (2 * _RUN_SPAN - 1) - tally.run_power)
    tally.miss_power += rate * (error**2 - tally.miss_power)


@inlined
def to_probabilities(score: Doubles, probabilities: Doubles) -> None:
    for label in range(len(probabilities)):
        probabilities[label] = score[label]
    softmax(probabilities)


@compiled
def update_mixer(
    mixer: Mixer,
    voters: int,
    tally: Records,
    target: float,
    scratch: Scratch,
    sample_weight: float,
    drift: float,
) -> None:
    """Takes one Kalman step on the weights. `drift` is how fast the best weights may change."""
    errors = scratch.scores[0, : tally.classes]
    direction = scratch.direction
    gain = scratch.gain[:voters]
    true_probability = compute_errors(tally, mixer.score, target, errors)
    if tally.is_regression:
        unit = np.sqrt(noise_variance(tally) + 1e-4 * tally.spread)
        if not unit > 0 or errors[1] == 0:
            return
        error, hessian, divisor = errors[1] / unit, 1.0, errors[1] * unit
    else:
        # Treat the true class against all others as one binary choice.
        error = divisor = 1 - true_probability
        hessian = max(true_probability, 0.02) * error
        if error < 1e-9:
            return
    for voter in range(voters):
        total = 0.0
        for label in range(tally.classes):
            total += mixer.votes[voter, label] * errors[label]
        direction[voter], gain[voter] = total / divisor, 0
    variance = 0.0
    for voter in range(voters):
        add_scaled(gain, mixer.covariance[voter, :voters], direction[voter])
    for voter in range(voters):
        variance += gain[voter] * direction[voter]
    damping = sample_weight / (1 + sample_weight * hessian * max(variance, 0))
    add_scaled(mixer.weights, gain, error * damping)
    for voter in range(voters):
        covariance_row, factor = mixer.covariance[voter], hessian * damping
        for other in range(voters):
            covariance_row[other] = (covariance_row[other] - gain[voter] * gain[other] * factor) * (
                1 - drift
            )
        covariance_row[voter] += drift * mixer.initial_variances[voter]
