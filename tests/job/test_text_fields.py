"""Tests that text fields are found, and that every reader of files and records passes them on."""

import json
import tomllib
from datetime import UTC, datetime, timedelta
from random import Random
from uuid import UUID

import pandas as pd
import pytest
from sklearn.linear_model import SGDClassifier

import iblds
from iblds import Job, SettingsError
from iblds.job.identity import check_same_job, identity_of
from iblds.job.inference.infer import propose
from iblds.job.inference.proposal import Sample
from iblds.job.writing import job_file
from iblds.wire.fields import FieldMapping, Fields
from tests.texts import KEYWORDS, ticket_records, tickets

START = datetime(2026, 1, 1, tzinfo=UTC)


def inferred(values, **given):
    sample = Sample("tickets", 0, [{"a": value, "label": n % 2} for n, value in enumerate(values)])
    return tomllib.loads(job_file(propose(sample, None, given), [sample]))


class Recorder:
    def __init__(self):
        self.xs = []

    def learn_one(self, x, y):
        self.xs.append(x)

    def predict_one(self, x):
        return None


@pytest.mark.parametrize("language", KEYWORDS)
def test_prose_is_text_and_no_id(language):
    options = inferred([text for text, _ in tickets(300, language)])
    assert options["text"] == ["a"]
    assert not options.keys() & {"ignore", "categorical"}
    assert "id" not in options["relay"]


def moment(random):
    return START + timedelta(seconds=random.randrange(10**8))


NO_TEXT = {
    "uuid": lambda random: str(UUID(int=random.getrandbits(128))),
    "iban": lambda random: "DE" + " ".join(f"{random.randrange(10**4):04}" for _ in range(5)),
    "key": lambda random: " ".join("".join(random.choices("ABCDEFGHJK", k=6)) for _ in range(4)),
    "address": lambda random: f"https://example.org/a/{random.getrandbits(40):x}",
    "timestamp": lambda random: moment(random).strftime("%A, the %d of %B %Y at %I %p"),
    "chinese date": lambda random: moment(random).strftime("%Y年%m月%d日%H时%M分"),
    "name": lambda random: (
        f"{random.choice(['Ann', 'Bob'])} {random.choices('abcdefg', k=1)[0] * 3}"
    ),
    "category": lambda random: f"more than {random.choice(['one', 'two', 'three'])} years",
}


@pytest.mark.parametrize("kind", NO_TEXT)
def test_ids_codes_times_and_categories_are_no_text(kind):
    random = Random(0)
    assert "text" not in inferred([NO_TEXT[kind](random) for _ in range(500)])


def test_a_text_that_recurs_stays_a_category_too():
    values = [text for text, _ in tickets(150)] * 3
    for given in ({}, {"text": ("a",)}):
        options = inferred(values, **given)
        assert options["text"] == options["categorical"] == ["a"]
    assert "text" not in inferred(values, categorical=("a",))


def test_a_mapping_marks_text_once():
    mapping = FieldMapping(Fields(text=("a", "both", "n"), categorical=("both",)))
    record = {
        "A": "5 May 2020",
        "both": "x" * 2_000,
        "n": {"title": 1984, "tags": ["u"], "b": None},
    }
    x = mapping.features(record)
    assert x == {
        "A:words": "5 May 2020",
        "both:words": record["both"],
        "both": None,
        "n.title:words": "1984",
        "n.tags.length": 1,
        "n.tags[u]": 1,
    }
    assert mapping.features(x) == x
    assert "A:words" not in FieldMapping(Fields(ignore=("a",))).features(x)


def test_text_is_part_of_a_jobs_identity_and_is_no_number():
    job = Job.from_options(events_topic="tickets", label="queue")
    with pytest.raises(SettingsError, match="--text none, not 'subject'"):
        check_same_job(identity_of(job), job.with_options(text="subject"))
    with pytest.raises(SettingsError, match="both --text and --numeric"):
        job.with_options(text="a", numeric="A")


@pytest.mark.parametrize("delay", [0, "1m"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "frame"])
def test_each_kind_of_file_gives_pages_of_text_to_hybrid_and_to_an_own_model(
    tmp_path, suffix, delay
):
    frame = pd.DataFrame(ticket_records(200))
    frame["time"] = [START + timedelta(minutes=n) for n in range(len(frame))]
    frame.loc[3, "subject"] = "A long ticket,\nabout an invoice. " * 300 + "Bye"
    data = frame if suffix == "frame" else tmp_path / f"tickets.{suffix}"
    if suffix == "jsonl":
        data.write_text("\n".join(json.dumps(row, default=str) for row in frame.to_dict("records")))
    elif suffix != "frame":
        getattr(frame, f"to_{suffix}")(data, index=False)
    learners = {"hybrid": "hybrid", "iblds": "iblds", "own": Recorder()}
    result = iblds.evaluate(data, learners=learners, delay=delay)
    assert any(note.startswith("guessed --text subject") for note in result.notes)
    assert [x["subject"] for x in result.models["own"].model.xs[:150]] == list(frame.subject[:150])
    assert not any("subject" in name for name in result.models["iblds"].feature_names)
    saved = iblds.load_learner(result.models["hybrid"].to_bytes())
    for queue, keyword in KEYWORDS["english"].items():
        assert saved.predict_one({"subject": f"My {keyword.upper()}!", "size": 1}) == queue


def test_an_estimator_with_partial_fit_gets_no_text():
    records, learners = ticket_records(60), {"sgd": SGDClassifier()}
    with_text = iblds.evaluate(records, learners=learners, text="subject")
    without = iblds.evaluate(records, learners=learners, ignore="subject")
    assert (
        with_text.models["sgd"].model._vectors.width == without.models["sgd"].model._vectors.width
    )
