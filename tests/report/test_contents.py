"""What the HTML report says, and what it keeps to itself."""

import json
import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import iblds
from harness.processes import IBLDS, run_iblds
from iblds.errors import SettingsError
from iblds.evaluation.recording.groups import Outcomes, Slices
from iblds.evaluation.reports.html.wording import percent
from iblds.metrics.scores import Scores
from tests.report.pages import OPTIONS, as_number, page_of, payments, rows_of, section, text_of
from tests.support import one_line_error

PAYMENTS = payments()


@pytest.fixture(scope="module")
def fraud():
    return iblds.evaluate(PAYMENTS, **OPTIONS, entities="terminal", threshold=0.2)


def features_in(page):
    return {name: as_number(text) for name, text, *_ in rows_of(section(page, "features"))}


def test_the_top_compares_with_a_baseline(fraud):
    figures, summary = fraud.table[0], text_of(section(page_of(fraud), "summary"))
    assert f"PR-AUC of {figures['pr_auc']:.3f}" in summary
    assert f"Ranking at random gives {figures['positive_rate']:.3f}" in summary
    assert f"found {figures['true_positives']} of" in summary
    assert "found nothing" in summary


def test_without_a_threshold_the_top_says_what_one_would_have_found():
    result = iblds.evaluate(PAYMENTS[:3_000], **OPTIONS)
    summary = text_of(section(page_of(result), "summary"))
    pattern = r"threshold of (\S+), chosen in hindsight.* found (\S+) of the positives"
    threshold, recall = re.search(pattern, summary).groups()
    lines = pd.DataFrame(result.predictions).dropna(subset=["y", "label"])
    flags = [proba.get("1", 0) >= float(threshold) for proba in lines.proba]
    assert recall == percent(metrics.recall_score(lines.label.astype(int), flags))


def test_the_features_that_mattered_are_the_causes(fraud):
    features = features_in(page_of(fraud))
    assert set(list(features)[:2]) == {"amount", "terminal all its history"}
    assert features["terminal.label_rate_1d"] > features.get("noise", 0)


def test_a_feature_that_mattered_only_early_is_found_for_any_learner():
    frame = pd.DataFrame(
        np.random.default_rng(0).random((6_000, 3)), columns=["early", "late", "x"]
    )
    frame["label"] = np.where(frame.index < 2_500, frame.early, frame.late) > 0.5
    features = features_in(page_of(iblds.evaluate(frame, learners="window:size=300")))
    assert list(features) == ["late", "early", "x"]
    assert features["early"] > 2 * features["x"]


def test_an_own_model_gets_further_queries_only_if_a_report_is_asked_for():
    class Rule:
        queries = 0

        def learn_one(self, x, y):
            pass

        def predict_one(self, x):
            self.queries += 1
            return int(x["amount"] > 50)

    plain, unasked, asked = (
        iblds.evaluate(PAYMENTS[:1_200], **OPTIONS, learners=Rule(), report=r)
        for r in (False, None, True)
    )
    assert unasked.models["Rule"].model.queries == plain.models["Rule"].model.queries
    assert "pass report=True" in text_of(section(page_of(unasked), "features"))
    assert list(features_in(page_of(asked))) == ["amount"]


def test_segments_agree_with_the_predictions(fraud):
    lines = pd.DataFrame(fraud.predictions).merge(PAYMENTS, on="id").dropna(subset=["y", "label"])
    headings, *rows = rows_of(section(page_of(fraud), "segments"))
    shown = {row[1]: dict(zip(headings[2:], map(as_number, row[2:]), strict=True)) for row in rows}
    for name in ("store", "online"):
        own = lines[lines.channel == name]
        truth, flags = own.fraud, own.y.astype(int)
        scores = [proba.get("1", 0) for proba in own.proba]
        assert shown[name] == pytest.approx(
            {
                "events": len(own),
                "positive": truth.mean(),
                "predicted": np.mean(scores),
                "precision": metrics.precision_score(truth, flags),
                "recall": metrics.recall_score(truth, flags),
                "PR-AUC": shown[name]["PR-AUC"],
            },
            abs=0.00051,
        )
        exact = metrics.average_precision_score(truth, scores)
        assert shown[name]["PR-AUC"] == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize(
    ("after", "advice"), [("2d", "could be shorter"), ("4h", "Raise the wait")]
)
def test_label_delays_are_counted_and_judged(after, advice):
    frame = PAYMENTS[:3_000]
    page = page_of(iblds.evaluate(frame, **OPTIONS | {"after": after}, learners="window"))
    delays, (_, *rows) = (frame.reported - frame.time).dropna(), rows_of(section(page, "delays"))
    assert len(rows) > 2
    for line, _, missed in rows:
        wait = pd.Timedelta(line.split('"')[1].replace("m", "min").replace("d", "D"))
        assert as_number(missed) == (delays > wait).sum()
    assert advice in text_of(section(page, "delays"))
    assert ("came after the wait, so" in section(page, "summary")) == (after == "4h")


def test_a_leak_and_a_guessed_label_are_at_the_top():
    frame = PAYMENTS[["amount", "fraud"]][:2_000].assign(verdict=PAYMENTS.fraud)
    summary = text_of(section(page_of(iblds.evaluate(frame.set_axis([*"abc"], axis=1))), "summary"))
    assert "b may leak the label" in summary
    assert "The label c is a guess" in summary
    assert "Each label was learned right after its event" in summary


def test_a_model_that_learns_nothing_is_not_praised():
    frame = PAYMENTS[["noise", "fraud"]][:3_000]
    summary = text_of(section(page_of(iblds.evaluate(frame, "fraud")), "summary"))
    assert "not clearly better than ranking at random" in summary


def test_drift_alarms_are_placed_where_the_errors_rose():
    result = iblds.evaluate("sine2", examples=5_000)
    parts = result._result.recorder.records["iblds"].slices.parts(64)
    rows = [part.figures()["place"] for part in parts if part.sums.alarms]
    assert rows == pytest.approx([2_050, 4_050], abs=100)
    majority = sum(part.sums.usual_result for part in parts) / 5_000
    assert majority == pytest.approx(result.table[0]["majority_accuracy"])
    assert "2 drift alarms" in page_of(result)


def test_it_holds_no_id_and_no_rare_value_or_word():
    random, count = np.random.default_rng(0), 3_000
    topics = random.choice(["billing", "outage", "praise"], count)
    words = {"billing": "invoice", "outage": "offline", "praise": "thanks"}
    records = [
        {
            "ticket": f"secret-{row}",
            "email": f"secret{row}@example.com",
            "customer": f"secret-{row % 3}",
            "region": "secretland" if row % 100 == 0 else ("north", "south")[row % 2],
            "tags": [f"secret{row % 700}"] * (row % 9 == 0),
            "body": f"hello we write since {words[topic]} says secret{topic[0]}{row % 400} today",
            "label": "secretclass" if row % 500 == 0 else str(topic),
        }
        for row, topic in enumerate(topics)
    ]
    result = iblds.evaluate(records, learners="hybrid", text="body")
    page = page_of(result)
    assert any("secret" in note for note in result.notes)
    assert "secret" not in page
    assert "north" in section(page, "segments")
    found = dict(rows_of(section(page, "features")))
    assert {topic: found[f"to “{topic}”"].split(",")[0] for topic in words} == words
    lines = pd.DataFrame(result.predictions).query("label == 'billing'")
    (row,) = [row for row in rows_of(section(page, "classes")) if row[:1] == ["billing"]][1:]
    assert (row[2], row[4]) == (f"{len(lines):,}", percent((lines.y == "billing").mean()))


@pytest.mark.parametrize(
    ("fields_of", "options"),
    [
        (lambda row: {"is_fraud": ("a. If it is secret", "b")[row % 2], "target_hit": row % 3}, {}),
        (lambda row: {"label": row % 2, "tags": [f"secret{row}"]}, {"ignore": "absent"}),
        (lambda row: {"label": row % 2, "price": "7.701" if row else "7,5"}, {}),
    ],
    ids=["label", "fields", "decimal"],
)
def test_the_notes_quote_values_in_the_terminal_and_not_in_the_report(fields_of, options, tmp_path):
    lines = (json.dumps({"size": row % 7} | fields_of(row)) for row in range(25))
    (source := tmp_path / "events.jsonl").write_text("\n".join(lines))
    result = iblds.evaluate(source, learners="window", **options)
    page = page_of(result)
    assert re.search("secret|7.701", " ".join(result.notes))
    assert not re.search("secret|7.701", section(page, "summary") + section(page, "reading"))


def test_a_warning_is_a_caveat_however_many_notes_come_before_it():
    tokens = {f"token{n}": [f"t{n}x{row}" for row in range(40)] for n in range(110)}
    frame = pd.DataFrame({"size": range(40), **tokens, "label": [0, 1] * 20})
    frame["weight"] = [1] * 39 + [-1]
    result = iblds.evaluate(frame, learners="hybrid", weight="weight", skip_bad_rows=True)
    assert len(result.notes) > 100
    assert "Bad rows skipped: 1" in section(page_of(result), "summary")


def test_numbers_get_their_own_views():
    frame = PAYMENTS[["channel", "noise"]][:3_000].assign(
        cost=100 * PAYMENTS.noise + PAYMENTS.amount / 9
    )
    result = iblds.evaluate(frame, "cost", task="regression", quantiles="0.5,0.9", interval=0.8)
    page, figures = page_of(result), result.table[0]
    summary = text_of(section(page, "summary"))
    assert f"off by {figures['mae']:.3g} on average" in summary
    assert f"the 0.9 quantile for {figures['quantile_coverage']['0.9']:.1%}" in summary
    assert "Labels against predictions" in page
    assert next(iter(features_in(page))) == "noise"
    assert 'type="range"' not in page


def test_streams_of_an_entity_are_not_named():
    frame = PAYMENTS[:2_000].assign(device=lambda own: "secret-" + own.channel, channel="store")
    page = page_of(iblds.evaluate(frame, **OPTIONS, learners="window", stream_field="device"))
    assert [row[0] for row in rows_of(section(page, "segments"))[-2:]] == ["no. 1", "no. 2"]
    assert "secret" not in page


def test_a_run_with_nothing_scored_says_why():
    page = page_of(iblds.evaluate(PAYMENTS[:500], **OPTIONS, learners="window"))
    assert "Give a shorter --after" in section(page, "summary")
    assert "Half of the" in section(page, "delays")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        OPTIONS | {"entities": "terminal", "budget": "20/d", "blocking": True, "explore": 0.1},
        OPTIONS | {"learners": "iblds", "stream_field": "channel"},
        {
            "label": "fraud",
            "ignore": "reported",
            "text": "channel",
            "learners": "hybrid",
            "delay": 9,
        },
    ],
    ids=["blocking", "streams", "rows"],
)
def test_collecting_changes_no_answer_and_no_model(options):
    plain, reported = (iblds.evaluate(PAYMENTS[:3_000], **options, report=r) for r in (False, True))
    assert reported.predictions == plain.predictions
    assert [m.to_bytes() for m in reported.models.values()] == [
        m.to_bytes() for m in plain.models.values()
    ]
    assert plain._repr_html_() is None


def test_a_long_run_is_kept_in_equal_slices_of_bounded_number():
    slices, count = Slices(), 10_000
    for number in range(30):
        labels = [float(number)] * count
        scores = Scores(0, [0] * count, labels, [0.0] * count, [], {}, "regression")
        slices.add(Outcomes.of(scores))
    assert len(slices.parts(10**6)) <= 256
    assert slices.whole().sums.events == 300_000
    assert [part.figures()["label"] for part in slices.parts(3)] == pytest.approx(
        [4.5, 14.5, 24.5], abs=0.15
    )


@pytest.mark.long
def test_the_command_and_python_write_the_same_file(tmp_path):
    PAYMENTS[:1_000].drop(columns="reported").to_csv(source := tmp_path / "p.csv", index=False)
    run_iblds("evaluate", source, "--label", "fraud", "--report", tmp_path / "command.html")
    iblds.evaluate(source, "fraud", report=tmp_path / "python.html")
    pages = [(tmp_path / f"{name}.html").read_text("utf-8") for name in ("command", "python")]
    for name in ("threshold", "over-time", "predictions", "segments", "reading"):
        assert section(pages[0], name) == section(pages[1], name)
    refused = run_iblds("evaluate", source, "--report", source, check=False)
    assert "is the source, and would be overwritten" in one_line_error(refused)
    with pytest.raises(SettingsError, match="there is no folder"):
        iblds.evaluate(source, report=tmp_path / "absent" / "report.html")


@pytest.mark.long
def test_the_files_are_written_although_the_output_is_closed(tmp_path):
    """As with `iblds evaluate ... 2>&1 | head`."""
    files = {"--report": "run.html", "--save": "run.model", "--plot": "run.png"}
    (tmp_path / "in.csv").write_text("size,label\n" + "1,a\n2,b\n" * 20)
    command = [*IBLDS, "evaluate", "in.csv", *map("=".join, files.items())]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        process.stdout.close()
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", *files.values()}
