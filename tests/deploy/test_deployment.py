"""Everything in deploy/ that can be checked without Docker, Grafana or Kubernetes."""

import json
import re
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
import yaml

from deploy import dashboards
from harness.pipeline import Pipeline
from harness.processes import Service, eventually
from iblds_cli.brokers.apache import free_port
from iblds_cli.demo.scrape import fetch
from iblds_cli.options import all_commands, options_of
from tests.conftest import ROOT, need_program

DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def expressions():
    for text in dashboards.generated().values():
        board = json.loads(text)
        targets = [target for panel in board["panels"] for target in panel["targets"]]
        for target in targets + board["annotations"].get("list", []):
            yield re.sub(r"\$(stream|learner)", ".+", target["expr"]).replace(
                "$__rate_interval", "10s"
            )


def has_data(port, expression):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
    reply = json.load(connection.getresponse())
    connection.close()
    assert reply["status"] == "success", reply
    return any(sample["value"][1] != "NaN" for sample in reply["data"]["result"])


def test_the_committed_dashboards_are_current():
    for path, text in dashboards.generated().items():
        assert path.read_text() == text, "run `make generate`"


def test_compose_accepts_the_file():
    command = [need_program("docker-compose"), "--file", DEPLOY / "compose.yaml", "config"]
    services = yaml.safe_load(subprocess.check_output(command))["services"]
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", [])} == {
        "127.0.0.1"
    }
    assert all(
        re.search(r":v?\d+\.\d+\.\d+$", s["image"]) for s in services.values() if "image" in s
    )
    for service in services.values():
        for name, wait in service.get("depends_on", {}).items():
            assert ("healthcheck" in services[name]) == (wait["condition"] == "service_healthy")


@pytest.mark.parametrize("check", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_passes(check):
    subprocess.run(
        [need_program("promtool"), *check.split()], cwd=DEPLOY / "prometheus", check=True
    )


def test_each_alert_has_both_tests_and_a_runbook_line():
    rules = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
    tests = yaml.safe_load((DEPLOY / "prometheus/alerts_test.yml").read_text())["tests"]
    tested = {(c["alertname"], bool(c["exp_alerts"])) for t in tests for c in t["alert_rule_test"]}
    assert tested == {(rule["alert"], fires) for rule in rules for fires in (True, False)}
    runbook = re.findall(
        r"^\| `(Iblds\w+)`", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE
    )
    assert runbook == [rule["alert"] for rule in rules]


def test_the_kubernetes_manifests_use_real_commands_and_options():
    config, *deployments = yaml.safe_load_all((DEPLOY / "kubernetes/consumers.yaml").read_text())
    for deployment in deployments:
        pod = deployment["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        command = dict(all_commands())[" ".join(container["args"])]
        assert config["data"].keys() <= {option.envvar for option in options_of(command)}
        assert container["ports"][0]["containerPort"] == int(config["data"]["IBLDS_METRICS_PORT"])
        assert pod["terminationGracePeriodSeconds"] >= 60


def test_the_composed_services_fill_every_panel(kafka, tmp_path):
    prometheus, web_port = need_program("prometheus"), free_port()
    ours = {name: service for name, service in SERVICES.items() if "build" in service}
    ports = {name: free_port() for name in ours}
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        (found,) = job.pop("dns_sd_configs")
        assert {ours[n]["environment"]["IBLDS_METRICS_PORT"] for n in found["names"]} == {
            str(found["port"])
        }
        job["static_configs"] = [
            {"targets": [f"127.0.0.1:{ports[name]}" for name in found["names"]]}
        ]
    of_numbers = free_port()
    config["scrape_configs"][-1]["static_configs"][0]["targets"].append(f"127.0.0.1:{of_numbers}")
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    with Pipeline(kafka, partitions=None) as pipeline, Pipeline(kafka) as numbers:
        # Compose has no stream of numbers, so their dashboard gets one beside it.
        (tmp_path / "numbers.csv").write_text(
            "a,y\n" + "".join(f"{n},{n / 7}\n" for n in range(99))
        )
        numbers.start("learn", "--learner", "window", "--task", "regression", "--interval", 0.9)
        numbers.adopt(Service(["metrics", "--metrics-port", of_numbers], numbers.variables))
        late = ("--loop", "--rate", 50, "--label-delay", 5)
        numbers.start("produce", tmp_path / "numbers.csv", "--task", "regression", *late)

        def start(name):
            addresses = {"IBLDS_METRICS_HOST": "127.0.0.1", "IBLDS_METRICS_PORT": str(ports[name])}
            variables = ours[name]["environment"] | pipeline.variables | addresses
            return pipeline.adopt(Service(ours[name]["command"], variables))

        assert start("topics").wait() == 0
        running = {name: start(name) for name in ours if name != "topics"}
        options = [f"--web.listen-address=127.0.0.1:{web_port}", "--log.level=error"]
        with subprocess.Popen(
            [prometheus, "--storage.tsdb.path=data", "--config.file=prometheus.yml", *options],
            cwd=tmp_path,
        ) as server:
            try:
                eventually(lambda: fetch(web_port, "/-/ready"))
                for expression in [*expressions(), 'iblds_examples_total{learner="challenger"}']:
                    eventually(lambda e=expression: has_data(web_port, e), expression, timeout=120)
                assert not has_data(web_port, "up == 0")
            finally:
                server.terminate()
        for name, service in running.items():
            if check := ours[name].get("healthcheck"):
                probe = check["test"][-1].replace("9464", str(ports[name]))
                subprocess.run([sys.executable, "-c", probe], check=True)
            assert service.process.poll() is None, name
