"""Tests when the completeness monitor finds a gap, and that the backtest applies its gaps."""

import numpy as np
import pandas as pd
import pytest

import iblds
from iblds.job.completeness import Arrivals, CompletenessMonitor
from iblds.job.label_flow import affected_events

DAY = 86_400_000
SEEDS = range(10)


def feed(seed, late_rate=0.02, days=90):
    """1,000 events and 20 labels a day. Returns the events', labelled events' and labels' times."""
    random = np.random.default_rng(seed)
    events = np.sort(random.integers(0, days * DAY, days * 1_000))
    labelled = events[random.random(len(events)) < np.where(events < 45 * DAY, 0.02, late_rate)]
    return events, labelled, labelled + random.exponential(3 * DAY, len(labelled)).astype(int)


def silences(events, labelled, labels, steps=1):
    monitor = CompletenessMonitor()
    for until in np.linspace(0, events.max(), steps + 1)[1:]:
        monitor.advance(Arrivals(events, 1, labels, labelled), 30 * DAY, int(until))
    return [gap for gap in monitor.gaps if gap.cause != "no_labels" or gap.left_out]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_feed_of_twenty_labels_a_day_is_missed_within_a_day(seed):
    events, labelled, labels = feed(seed)
    sent = labelled[labels < 45 * DAY], labels[labels < 45 * DAY]
    (gap,) = silences(events, *sent)
    assert 45 * DAY < gap.noticed_ms < 46 * DAY
    assert silences(events, *sent, steps=200) == [gap]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lower_rate_weekday_batches_a_holiday_and_a_rush_are_no_gap(seed):
    assert silences(*feed(seed, late_rate=0.02 / 3)) == []
    events, labelled, labels = feed(seed)
    day = labels // DAY + 1
    day += np.select([day % 7 == 5, day % 7 == 6], [2, 1])
    assert silences(events, labelled, day * DAY + np.arange(len(day)) % 500) == []
    assert silences(*(times + 12 * DAY * (times > 45 * DAY) for times in feed(seed))) == []
    rush = np.concatenate([events, np.full(20_000, 45 * DAY)])
    assert silences(rush, labelled, labels) == []


def test_a_gap_of_days_costs_its_events_however_spread_the_delays_and_one_of_minutes_does_not():
    delays = [n * DAY // 4 for n in range(120)]
    first, last = affected_events(100 * DAY, 103 * DAY, delays)
    assert (first // DAY, last // DAY) == (70, 102)
    assert affected_events(100 * DAY, 100 * DAY + 600_000, delays) is None


def backtest(is_sent):
    random, times = np.random.default_rng(0), np.arange(9_000) * 90 * DAY // 9_000 + 20_000 * DAY
    events = pd.DataFrame({"id": range(9_000), "at": times, "amount": random.random(9_000) * 1e3})
    labels = events[(events["amount"] > 900) & (random.random(9_000) < 0.8)][["id", "at"]]
    labels["at"] += random.integers(0, 5 * DAY, len(labels))
    labels = labels[is_sent(labels["at"] / DAY - 20_000)]
    options = {"time": "at", "label_on_arrival": True, "default_label": False, "after": "14d"}
    return iblds.evaluate(events, labels=labels, **options)


@pytest.mark.parametrize(
    ("is_sent", "left_out_days"),
    [
        (lambda day: day < 30, (55, 62)),
        (lambda day: day > 50, (48, 52)),
        (lambda day: (day < 30) | (day > 50), (22, 27)),
    ],
    ids=["stopped", "kept for a shorter time", "an outage"],
)
def test_a_backtest_learns_nothing_wrong_from_a_gap(is_sent, left_out_days):
    whole, result = backtest(lambda day: day > -1), backtest(is_sent)
    assert (whole.table[0]["incomplete_events"], whole.table[0]["label_gaps"]) == (0, [])
    lines = [line for line in result.predictions if "label" in line]
    assert sum(line["label"] != whole.predictions[line["row"]]["label"] for line in lines) <= 1
    assert result.models["hybrid"].predict_proba_one({"amount": 980})[True] > 0.6
    unlabelled = sum("label" not in line for line in result.predictions[: 76 * 9_000 // 90])
    assert left_out_days[0] <= unlabelled * 90 / 9_000 <= left_out_days[1]
    assert any("the labels are incomplete" in note for note in result.notes)


def test_a_backtest_does_not_look_ahead_for_gaps():
    def answers(is_sent, days):
        return [line["proba"] for line in backtest(is_sent).predictions[: days * 9_000 // 90]]

    assert answers(lambda day: day < 30, 30) == answers(lambda day: day > -1, 30)
    assert answers(lambda day: day < 30, 50) == answers(lambda day: (day < 30) | (day > 50), 50)


@pytest.mark.parametrize("name", ["handbook", "waves", "retail_returns"])
def test_real_streams_lose_under_three_percent(data, name):
    if not (path := data.parent / "events" / f"{name}.parquet").exists():
        pytest.skip("the long event streams are not part of the project")
    frame = pd.read_parquet(path, columns=["time", "label_time"])
    labelled = frame.dropna()
    events, labelled, labels = (
        column.dt.as_unit("ms").astype("int64").to_numpy()
        for column in (frame["time"], labelled["time"], labelled["label_time"])
    )
    gaps = silences(events, labelled, labels)
    assert all(gap.resumed_ms for gap in gaps)
    spans = [events.searchsorted(gap.left_out) for gap in gaps if gap.left_out]
    assert sum(last - first for first, last in spans) < 0.03 * len(events)


@pytest.mark.parametrize("form", ["csv", "parquet", "skipped"])
def test_a_backtest_gives_no_default_label_to_an_event_whose_label_is_unusable(form, tmp_path):
    at = pd.date_range("2024-01-01", periods=60, freq="D")
    events = pd.DataFrame({"id": range(60), "at": at, "amount": np.arange(60) % 7 / 2})
    fraud, options = events["id"] % 3 == 0, {"time": "at", "default_label": False, "after": "2d"}
    if form == "skipped":
        labels = events.assign(fraud="true")[fraud].drop(columns="amount")
        labels.loc[30, "fraud"] = "ture"
        result = iblds.evaluate(events, "fraud", labels=labels, skip_bad_rows=True, **options)
    else:
        events = events.assign(fraud=fraud, reported=events["at"].where(fraud & (at != at[30])))
        getattr(events, f"to_{form}")(path := tmp_path / f"events.{form}", index=False)
        result = iblds.evaluate(path, "fraud", label_time="reported", **options)
    assert result.table[0]["refused_label_events"] == 1
    assert [line.get("label") for line in result.predictions[27:31]] == [True, False, False, None]


def test_a_backtest_prolongs_a_short_wait_in_a_doubtful_silence_as_a_relay_does():
    at = pd.date_range("2024-01-01", periods=600, freq="h")
    events = pd.DataFrame({"id": range(600), "at": at, "amount": np.arange(600) % 4})
    options = {"time": "at", "label_on_arrival": True, "default_label": False, "after": "10m"}

    def lines(ids):
        return iblds.evaluate(events, labels=events[["id", "at"]].iloc[ids], **options).predictions

    stopped, resumed = lines([*range(0, 400, 4)]), lines([*range(0, 400, 4), *range(440, 600, 4)])
    assert sum(line.get("label") is False for line in stopped[400::4]) <= 2
    assert [line["proba"] for line in stopped[:440]] == [line["proba"] for line in resumed[:440]]
    assert all("label" in line for line in resumed[:-1])
