"""The docs' commands run, and their references match the code."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import click
import pytest

from harness import references
from harness.pipeline import Pipeline
from harness.processes import eventually
from iblds.core.events import Served, Truth
from iblds.core.model import Neighbor
from iblds.wire.messages import Answer, ExampleMessage, QueryMessage
from iblds_cli.brokers.apache import free_port
from iblds_cli.main import iblds, load_command
from iblds_consumers.metrics.exporter import Exporter
from iblds_consumers.relay.join.metrics import RelayCollector
from iblds_consumers.runtime.telemetry.metrics import Telemetry
from iblds_producers.gateway.metrics import RequestMetrics
from tests.conftest import QUICK_WORKERS, ROOT, need_program

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
THEIR_TOPICS = "payments|chargebacks|orders|outcomes|readings"


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )


def run_script(script, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, **variables}
    with (folder / "output").open("w+") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=folder,
            env=environment,
            stdout=output,
            start_new_session=True,
        )
        try:
            assert shell.wait(240) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        return output.read()


def follow(page, pipeline, folder, script=None):
    """Runs a page's commands on free ports, and on topics that start with the pipeline's prefix."""
    need_program("kcat"), need_program("curl")
    script, prefix = script or "\n".join(blocks(page, "sh")), pipeline.names.prefix
    script = script.replace("docs/", f"{ROOT}/docs/").replace("-t iblds.", f"-t {prefix}.")
    script = re.sub(r'(prefix = "|-t )(shop|fleet)', rf"\1{prefix}", script)
    script = re.sub(rf"(?<=[ \"])({THEIR_TOPICS})(?=[ \"\n])", rf"{prefix}-\1", script)
    script = script.replace(f"produce {prefix}-payments", "produce payments")
    script = script.replace("send iblds.", f"send {prefix}.")
    ports = {usual: str(free_port()) for usual in ("8080", "9464", "9465")}
    script = re.sub("|".join(ports), lambda found: ports[found[0]], script)
    script = script.replace("iblds run", f"iblds run --metrics-port {ports['9464']}")
    script = script.replace("127.0.0.1:9092", pipeline.address)
    theirs = {"IBLDS_EVENTS_TOPIC": "payments", "IBLDS_LABELS_TOPIC": "chargebacks"}
    variables = {name: f"{prefix}-{own}" for name, own in theirs.items() if f"-{own}" in script}
    return run_script(script, folder, **pipeline.variables, **variables)


def answers_in(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def series_in(output):
    found = re.findall(r"^iblds_(\w+)\{.*\} (.*)", output, re.MULTILINE)
    return {name: float(value) for name, value in found}


@pytest.fixture
def no_topics(kafka):
    with Pipeline(kafka, None, **QUICK_WORKERS) as own:
        yield own


def test_the_kcat_commands_give_the_answer_shown(pipeline, tmp_path):
    pipeline.start("learn").ready()
    (answer,) = answers_in(follow("docs/messages.md", pipeline, tmp_path))
    shown = json.loads(blocks("docs/messages.md", "json")[0])
    assert answer == shown | {"model_version": answer["model_version"]}  # it names the topic's id


def test_the_plain_pipeline_answers_and_exports_accuracy_and_drift(pipeline, tmp_path):
    *stages, query = blocks("README.md", "sh")[-1].splitlines()
    scrape = "curl -s 127.0.0.1:9464/metrics | grep"
    script = [*stages, f"until {scrape} '^iblds_drift_rate.*concept'; do sleep 1; done", query]
    script = "\n".join([*script, f"{scrape} ^iblds_prequential"])
    script = script.replace("iblds metrics", "iblds metrics --metrics-port 9464")
    output = follow("README.md", pipeline, tmp_path, script)
    (answer,) = answers_in(output)
    assert (answer["learner"], len(answer["proba"])) == ("iblds", 2)
    assert series_in(output).keys() == {"drift_rate", "prequential_accuracy"}


def test_the_fraud_job_learns_the_past_and_answers_live_payments(no_topics, tmp_path):
    output = follow("docs/jobs.md", no_topics, tmp_path)
    (answer,) = answers_in(output)
    assert (answer["learner"], answer["proba"].keys()) == ("hybrid", {"true", "false"})
    assert "pr_auc" in series_in(output)


@pytest.mark.long
def test_a_blocked_payment_is_explained(no_topics, tmp_path):
    output = follow("docs/audit.md", no_topics, tmp_path)
    print(output)
    assert all(text in output for text in ("true, and blocked", "(as served)", "Reasons"))
    assert (tmp_path / "then.model").exists()


def test_the_backtest_answers_the_last_payment(no_topics, tmp_path):
    output = follow("docs/backtest.md", no_topics, tmp_path)
    (line,) = answers_in(output)
    assert (line["learner"], line["proba"].keys()) == ("hybrid", {"true", "false"})
    assert "20,000 events" in output


def test_the_decision_guide_flags_about_its_budget(no_topics, tmp_path):
    output = follow("docs/decisions.md", no_topics, tmp_path)
    assert 4.5 <= float(re.search(r"^this job +([\d.]+)", output, re.MULTILINE)[1]) <= 5.5


def test_a_new_fridge_forecasts_better_than_the_simple_rules(no_topics, tmp_path):
    output = follow("docs/fleets.md", no_topics, tmp_path)
    baselines = re.findall(r"^iblds_baseline_mae\{.*\} (.*)", output, re.MULTILINE)
    assert series_in(output)["mae"] < min(map(float, baselines))


@pytest.mark.long
def test_the_operated_job_ends_promoted_and_rolled_back(no_topics, tmp_path):
    output = follow("docs/operating.md", no_topics, tmp_path)
    first, last = answers_in(output)
    assert (first["learner"], first["examples"]) == ("hybrid", 3_000)
    assert (last["learner"], last["examples"], last["y"]) == ("challenger", 3_500, "yes")
    assert last["neighbors"][0]["id"].startswith("A")
    assert series_in(output)["served_accuracy"] < 0.75


def test_the_own_model_is_checkpointed(pipeline, tmp_path):
    (tmp_path / "my_models.py").write_text(blocks("docs/own-models.md", "python")[0])
    listed = follow("docs/own-models.md", pipeline, tmp_path).splitlines()[-1]
    assert {"hyper2", "1,999"} <= set(listed.split())


def test_the_http_commands_teach_the_model(pipeline, tmp_path):
    pipeline.start("learn").ready()
    answer, *receipts = answers_in(follow("docs/services.md", pipeline, tmp_path))
    assert (answer["id"], receipts) == ("A1", [{"accepted": 1}, {"accepted": 2}])
    with pipeline.client() as client:
        eventually(lambda: client.ask({}, stream="shop").examples == 3)


def test_the_job_file_shown_is_one_that_the_relay_takes(tmp_path):
    (tmp_path / "job.toml").write_text(blocks("docs/jobs.md", "toml")[0])
    parent = click.Context(iblds, info_name="iblds")
    given = load_command("relay").make_context("relay", [str(tmp_path / "job.toml")], parent).params
    assert (given["default_label"], given["numeric"]) == ("False", ("amount",))


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/services.md", "docs/own-models.md"]
)
def test_the_python_examples_run(page, pipeline, capsys):
    """A comment after `print` is what it prints."""
    if "Client" in (ROOT / page).read_text():
        pipeline.start("learn").ready()
    arguments = f'"{pipeline.address}", prefix="{pipeline.names.prefix}"'
    code = "\n".join(blocks(page, "python")).replace('"127.0.0.1:9092"', arguments)
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code) != []


def test_the_reference_pages_are_current():
    for path, text in references.generated().items():
        assert path.read_text("utf-8") == text, "run `make generate`"


def test_the_metrics_reference_lists_every_series_and_no_other():
    telemetry = Telemetry("test")
    telemetry.registry.register(Exporter(dict, 0))
    telemetry.registry.register(RelayCollector(dict))
    RequestMetrics(telemetry.registry, int)
    exported = {
        family.name + "_total" * (family.type == "counter")
        for family in telemetry.registry.collect()
        if family.name.startswith("iblds_")
    }
    assert (
        set(re.findall(r"^\| `(iblds_\w+)", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE))
        == exported
    )


def test_the_message_reference_lists_every_field():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/messages.md").read_text()))
    for message in (ExampleMessage, QueryMessage, Answer, Neighbor, Truth, Served):
        assert set(message.__struct_fields__) <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_architecture_names_real_modules():
    names = re.findall(r"`(iblds\w*(?:\.[a-z_]+)+)`", (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 12
    assert [name for name in names if find_spec(name) is None] == []
