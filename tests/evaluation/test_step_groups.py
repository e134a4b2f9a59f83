"""Tests where a backtest splits a stream's steps."""

from iblds.evaluation.backtest.history import PastEvent
from iblds.evaluation.backtest.step_groups import QUERY, REPORT, StepSplitter


def step(label=None, *, is_report=False):
    return PastEvent(0, 0, None, None, {}, 0, 0, label=label, is_report=is_report)


def test_a_class_that_was_only_reported_splits_the_steps_again_at_its_first_example():
    steps = [step(0), step(), step(1, is_report=True), step(), step(1), step(), step(1), step()]
    groups = StepSplitter("classification").split(steps, [False, True] * 4)
    assert [group.lags for group in groups] == [
        [0, QUERY],
        [REPORT, QUERY],
        [1, QUERY, 2, QUERY],
    ]
