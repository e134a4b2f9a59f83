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
from harness.processes import eventually
from iblds.core.events import Served, Truth
from iblds.core.model import Neighbor
from iblds.wire.messages import Answer, ExampleMessage, QueryMessage
from iblds_cli.brokers.apache import free_port
from iblds_cli.gateway.series import RequestSeries
from iblds_cli.main import iblds, load_command
from iblds_consumers.metrics.exporter import Exporter
from iblds_consumers.relay.report import RelaySeries
from iblds_consumers.runtime.telemetry import Telemetry
from tests.conftest import ROOT, need_program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_the_kcat_commands_give_the_answer_shown(pipeline, tmp_path):
    need_program("kcat")
    pipeline.start("learn").ready()
    script = blocks("docs/messages.md", "sh")[0].replace("127.0.0.1:9092", pipeline.address)
    output = run_script(script.replace("iblds.", f"{pipeline.names.prefix}."), tmp_path)
    assert output == blocks("docs/messages.md", "json")[0]


def test_the_tutorial_ends_with_a_promoted_challenger(pipeline, tmp_path):
    need_program("kcat"), need_program("curl")
    prefix, port = f"{pipeline.names.prefix}.shop", str(free_port())
    script = "\n".join(blocks("docs/tutorial.md", "sh")).replace("docs/", f"{ROOT}/docs/")
    script = script.replace("127.0.0.1:9092", pipeline.address).replace(":9464", f":{port}")
    script = script.replace("iblds metrics", f"iblds metrics --metrics-port {port}")
    script = re.sub(r'(_topic = "|-t )(orders|outcomes)', rf"\1{prefix}.\2", script)
    script = re.sub(r'(prefix = "|-t )shop', rf"\1{prefix}", script)
    output = run_script(script, tmp_path)

    first, last = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert (first["id"], first["learner"], first["examples"]) == ("A3499", "iblds", 3_000)
    assert (last["id"], last["learner"], last["examples"], last["y"]) == (
        "B1",
        "challenger",
        3_500,
        "yes",
    )
    assert last["neighbors"][0]["id"].startswith("A")
    series = dict(re.findall(r"^iblds_(\w+_accuracy)\{.*\} (.*)", output, re.MULTILINE))
    assert float(series["served_accuracy"]) < 0.75 < float(series["prequential_accuracy"])


def test_the_http_commands_teach_the_model(pipeline, tmp_path):
    need_program("curl")
    pipeline.start("learn").ready()
    script = blocks("docs/services.md", "sh")[0].replace("8080", str(free_port()))
    answer, *receipts = map(
        json.loads, run_script(script, tmp_path, **pipeline.variables).split("\n")[:-1]
    )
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
    telemetry.registry.register(RelaySeries(dict))
    RequestSeries(telemetry.registry, int)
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
    targets = re.findall(r"\]\(([^)#:]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_architecture_names_real_modules():
    names = re.findall(r"`(iblds\w*(?:\.[a-z_]+)+)`", (ROOT / "docs/architecture.md").read_text())
    assert len(names) > 12
    assert [name for name in names if find_spec(name) is None] == []
