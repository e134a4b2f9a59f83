"""Tests that a job file, options and Python build the same job, for every command."""

import json
from pathlib import Path

import click
import pandas as pd
import pytest

import iblds
from iblds import Job, SettingsError
from iblds.core.nested import flatten
from iblds.job.definition import misspelled_option
from iblds.job.inference.infer import propose
from iblds.job.inference.proposal import Sample
from iblds.job.options import OptionsFile
from iblds.kafka.settings import KafkaSettings
from iblds_cli.command import all_commands, key_of, options_of
from iblds_cli.options import with_fields_from
from tests.evaluation.histories import payments

COMMANDS = dict(all_commands())
JOB_FILE = """prefix = "fraud"
ignore = ["note"]
[relay]
events-topic = "payments"
labels_topic = "chargebacks"
label_on_arrival = true
default_label = false
after = "30d"
[learn]
ignore = ["card"]
positive = true
"""


@pytest.fixture
def job_file(tmp_path):
    (path := tmp_path / "job.toml").write_text(JOB_FILE)
    return str(path)


def context_of(name, *arguments):
    context = click.Context(click.Group("iblds"), info_name="iblds")
    return COMMANDS[name].make_context(name, list(arguments), context)


def parsed(name, *arguments):
    return context_of(name, *arguments).params


def test_a_file_and_keywords_give_the_same_job(job_file):
    job = Job.from_file(job_file)
    assert job == Job.from_options(
        events_topic="payments",
        labels_topic="chargebacks",
        label_on_arrival=True,
        default_label=False,
        after="30d",
        ignore="note,card",
        positive=True,
    )
    assert (job.learner, job.labels.policy.default) == ("hybrid", False)
    assert Job.from_options(**job.options()) == job != job.with_options(after="7d")


@pytest.mark.parametrize(
    "name", [n for n, c in COMMANDS.items() if "prefix" in map(key_of, options_of(c))]
)
def test_every_command_takes_the_job_in_the_same_ways(name, job_file, monkeypatch):
    required = [p for p in COMMANDS[name].params if isinstance(p, click.Argument) and p.required]
    arguments = ["1"] * len(required)
    expected = parsed(name, *arguments, "--config", job_file)
    assert expected["prefix"] == "fraud"
    assert parsed(name, job_file, *arguments) == parsed(name, *arguments, job_file) == expected
    monkeypatch.setenv("IBLDS_CONFIG", job_file)
    assert parsed(name, *arguments) == expected


def test_commands_take_what_they_need_from_the_stages_tables(job_file):
    assert parsed("query", job_file, "{}")["stream"] == "payments"
    assert parsed("topics check", job_file)["labels_topic"] == "chargebacks"
    assert parsed("evaluate", job_file)["ignore"] == ("note", "card")
    assert parsed("relay", job_file)["ignore"] == ("note",)
    assert parsed("forget", job_file)["stream"] in (None, ())


@pytest.mark.parametrize("given", [(), ("--ignore", "shop")])
def test_the_relay_and_run_convert_to_each_others_fields(job_file, given):
    file = OptionsFile.read(Path(job_file))
    for name, options, ignored in (
        ("run", file.options_of("relay"), ("note",)),
        ("relay", file.job_options(), ("note", "card")),
    ):
        with context_of(name, job_file, *given) as context:
            job = Job.from_options(ignore=context.params["ignore"])
            assert with_fields_from(job, options).fields.ignore == (given[1:] or ignored)


def test_an_options_value_is_no_job_file(job_file):
    assert parsed("init", "--output", job_file)["events_topic"] is None
    assert parsed("init", "--output", job_file, "--replace", job_file)["events_topic"] == "payments"
    with pytest.raises(click.UsageError, match="one job file"):
        parsed("status", job_file, "--config", job_file)


def test_a_misspelled_option_is_refused_and_no_real_one_is(tmp_path):
    (path := tmp_path / "job.toml").write_text(JOB_FILE.replace("after", "afterr"))
    for build in (lambda: Job.from_file(path), lambda: Job.from_options(afterr="1d")):
        with pytest.raises(SettingsError, match="did you mean after"):
            build()
    keys = {key_of(option) for command in COMMANDS.values() for option in options_of(command)}
    assert [key for key in keys if misspelled_option(key)] == []


@pytest.mark.parametrize("form", ["frame", "csv", "jsonl", "parquet"])
def test_topics_files_and_frames_get_the_same_fields(form, tmp_path):
    records = [
        dict(flatten(event)) | {"is_fraud": n % 9 == 0, "session_id": 7_000 + n, "user_id": n % 40}
        for n, event in enumerate(payments()[0])
    ]
    records = [{"tx_id": record.pop("tx")} | record for record in records]
    of_topic = propose(Sample("topic", 600, records), None, {}).fields()
    assert (of_topic.label, of_topic.id, of_topic.time) == ("is_fraud", "tx_id", "at")
    assert (of_topic.categorical, of_topic.ignore) == (("shop.mcc", "user_id"), ("session_id",))
    frame, data = pd.DataFrame(records), tmp_path / "table"
    if form == "jsonl":
        data.write_text("\n".join(map(json.dumps, records)))
    elif form != "frame":
        getattr(frame, f"to_{form}")(data, index=False)
    result = iblds.evaluate(frame if form == "frame" else data, learners="window")
    assert result.job.fields == of_topic
    guessed = {note.split()[1] for note in result.notes if note.startswith("guessed")}
    assert guessed == {"--label", "--id", "--time", "--categorical", "--ignore"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_files_of_settings_are_read_as_windows_saves_them(tmp_path, encoding):
    (path := tmp_path / "file").write_text('label = "größe"\n', encoding, newline="\r\n")
    assert Job.from_file(path).fields.label == "größe"
    path.write_text("sasl.username=jürgen\n", encoding, newline="\r\n")
    assert KafkaSettings(kafka_config=path).properties["sasl.username"] == "jürgen"


@pytest.mark.parametrize("name", ["relay", "serve"])
def test_the_stages_that_read_labels_get_the_jobs_classes(name, tmp_path):
    (path := tmp_path / "job.toml").write_text(f'classes = [true, false, "maybe"]\n{JOB_FILE}')
    assert list(map(str.lower, parsed(name, str(path))["classes"])) == ["true", "false", "maybe"]


def test_a_pasted_line_that_repeats_a_key_is_named(tmp_path):
    (path := tmp_path / "job.toml").write_text('positive = "true"\npositive = "true"\n')
    with pytest.raises(SettingsError, match=r"a key is given twice \(at line 2"):
        Job.from_file(path)
