"""Tests the moving threshold of a budget."""

import numpy as np
import pytest

from iblds.errors import SettingsError
from iblds.serving.budget import Budget, BudgetState, FlagRate
from iblds_consumers.runtime.state.metadata import budget_key

DAY = 86_400_000


def traffic(per_day, seed=0):
    """Returns the scores and times of events that are busiest at noon."""
    random = np.random.default_rng(seed)
    days = np.repeat(np.arange(len(per_day)), per_day)
    times = np.sort((20_000 + days + random.beta(3, 3, len(days))) * DAY).astype(np.int64)
    return random.beta(0.1, 5, len(days)), times


def new(flags=50):
    return Budget(BudgetState(FlagRate(flags, DAY)))


def spend(budget, scores, times):
    return scores >= list(map(budget.spend, scores.tolist(), times.tolist()))


def by_day(is_flagged, times):
    return np.bincount(times // DAY - times[0] // DAY, is_flagged)


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("50/d", (50, DAY)),
        (" 50 / Day ", (50, DAY)),
        ("10/15m", (10, 900_000)),
        ("3/2 hours", (3, 7_200_000)),
        ("7/1h30m", (7, 5_400_000)),
        ("200/week", (200, 7 * DAY)),
    ],
)
def test_a_rate_is_read(text, rate):
    assert FlagRate.parse(text) == rate


@pytest.mark.parametrize(
    "text", ["50", "0/d", "-1/d", "1.5/d", "50/", "50/7", "5/month", "1/9999d"]
)
def test_a_bad_rate_is_refused_with_an_example(text):
    with pytest.raises(SettingsError, match="such as 50/d"):
        FlagRate.parse(text)


@pytest.mark.parametrize("flags", [5, 50, 1_000])
def test_it_flags_about_its_budget_of_the_highest_scores(flags):
    scores, times = traffic([3_000] * 20)
    is_flagged = spend(new(flags), scores, times)
    counts = by_day(is_flagged, times)
    assert counts.mean() == pytest.approx(flags, rel=0.08)
    assert counts.max() <= 1.4 * flags
    assert scores[is_flagged].mean() > 0.9 * np.sort(scores)[-20 * flags :].mean()


@pytest.mark.parametrize("factor", [0.01, 100])
def test_it_follows_a_change_in_the_scores(factor):
    scores, times = traffic([2_000] * 14)
    scores[14_000:] *= factor
    counts = by_day(spend(new(), scores, times), times)
    assert counts.max() <= 70
    assert counts[9:].mean() == pytest.approx(50, rel=0.12)


@pytest.mark.parametrize("later", [300, 20_000])
def test_it_follows_a_change_in_the_traffic(later):
    scores, times = traffic([2_000] * 5 + [later] * 6)
    counts = by_day(spend(new(), scores, times), times)
    assert counts.max() <= 70
    assert counts[7:].mean() == pytest.approx(50, rel=0.12)


def test_after_a_weekend_with_no_events_it_still_flags_only_high_scores():
    scores, times = traffic([2_000] * 5 + [0, 0] + [2_000])
    is_flagged = spend(new(), scores, times)
    assert scores[-2_000:][is_flagged[-2_000:]].min() > np.quantile(scores, 0.9)
    assert 35 <= is_flagged[-2_000:].sum() <= 70


def test_equal_scores_share_the_budget():
    scores, times = traffic([2_000] * 15)
    counts = by_day(spend(new(), np.where(scores > 0.05, 1.0, 0.2), times), times)
    assert counts.mean() == pytest.approx(50, rel=0.08)


def test_rising_scores_cannot_overspend_it():
    _, times = traffic([2_000] * 5)
    assert by_day(spend(new(), np.linspace(0.1, 1, len(times)), times), times).max() <= 70


def test_one_event_from_the_future_does_not_stop_its_clock():
    scores, times = traffic([2_000] * 10)
    wrong = times.copy()
    wrong[5_000] += 400 * DAY + 12_345
    assert by_day(spend(new(), scores, wrong), times)[4:].mean() == pytest.approx(50, rel=0.12)


def test_a_stored_budget_goes_on_exactly_and_stays_small():
    scores, times = traffic([5_000] * 6)
    whole, budget, parts, stored = spend(new(), scores, times), new(), [], budget_key("s").format
    for part in np.array_split(np.arange(len(times)), 37):
        parts.append(spend(budget, scores[part], times[part]))
        budget = Budget(stored.deserialize(data := stored.serialize(budget.state)))
    assert np.array_equal(np.concatenate(parts), whole)
    assert len(data) < 20_000


def test_asking_for_the_threshold_changes_nothing():
    spend(budget := new(), *traffic([2_000] * 2))
    before = budget_key("s").format.serialize(budget.state)
    assert 0 < budget.threshold(0.9) < 0.9
    assert budget_key("s").format.serialize(budget.state) == before
