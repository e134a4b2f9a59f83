"""Everything in deploy/ that can be checked without Docker, Grafana or Kubernetes."""

import json
import re
import subprocess
import sys
import tomllib
from contextlib import closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import click
import pytest
import yaml

from deploy import dashboards
from harness.pipeline import Pipeline
from harness.processes import Service, eventually
from iblds_cli.brokers.apache import free_port
from iblds_cli.command import all_commands, options_of
from iblds_cli.demo.scrape import fetch
from iblds_cli.main import iblds, load_command
from tests.conftest import ROOT, need_program

DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
BOARDS = [json.loads(text) for text in dashboards.generated().values()]
PANELS = [panel for board in BOARDS for panel in board["panels"]]
ANNOTATIONS = [
    annotation for board in BOARDS for annotation in board["annotations"].get("list", [])
]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
QUERIES += [annotation["expr"] for annotation in ANNOTATIONS]


def as_grafana_sends(query, scrape_seconds):
    """With all streams and learners chosen."""
    query = re.sub(r"\$(stream|learner)", ".+", query)
    return query.replace("$__rate_interval", f"{4 * scrape_seconds}s")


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


def test_every_line_has_a_name_and_every_range_follows_the_scrape_interval():
    assert all(panel["options"]["legend"]["showLegend"] for panel in PANELS)
    assert all(target["legendFormat"] for panel in PANELS for target in panel["targets"])
    assert all("{{stream}}" in annotation["titleFormat"] for annotation in ANNOTATIONS)
    # A budget is by the day, which is longer than any scrape interval.
    ranges = re.findall(r"\[(.*?)\]", "".join(QUERIES).replace("iblds_flags_total[1d]", ""))
    assert set(ranges) == {"$__rate_interval"}


def test_links_and_annotations_are_in_no_menu_that_some_releases_of_grafana_do_not_draw():
    assert all(board["links"] for board in BOARDS)
    assert "inControlsMenu" not in json.dumps(BOARDS)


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


def test_the_kubernetes_manifests_run_every_stage_from_a_job_file(tmp_path):
    config, job, *deployments, service = manifest("job.yaml")["items"]
    (tmp_path / "job.toml").write_text(job["data"]["job.toml"])
    monitor, read, stages = manifest("monitor.yaml")["spec"], set(), []
    for deployment in deployments:
        labels, pod = (deployment["spec"]["template"][key] for key in ("metadata", "spec"))
        (container,) = pod["containers"]
        (stage,), (port,) = container["args"], container["ports"]
        parent = click.Context(iblds, info_name="iblds")
        load_command(stage).make_context(stage, [str(tmp_path / "job.toml")], parent)
        read |= {option.envvar for option in options_of(dict(all_commands())[stage])}
        stages.append(stage)
        variable = "IBLDS_PORT" if stage == "serve" else "IBLDS_METRICS_PORT"
        assert port["containerPort"] == int(config["data"][variable])
        assert port["name"] == monitor["podMetricsEndpoints"][0]["port"]
        assert monitor["selector"]["matchLabels"].items() <= labels["labels"].items()
        assert pod["terminationGracePeriodSeconds"] >= 60
    assert stages == ["learn", "relay", "metrics", "serve"]
    assert config["data"].keys() <= read
    assert service["spec"]["selector"] == labels["labels"]


def manifest(name):
    return yaml.safe_load((DEPLOY / "kubernetes" / name).read_text())


def test_the_image_compiles_what_compose_runs():
    (line,) = re.findall(r'RUN python -c "(.*?)"', (DEPLOY / "Dockerfile").read_text(), re.DOTALL)
    warmed = []
    exec(
        line.replace("\\\n", "").partition("; ")[2],
        {"warm_up": lambda name, task="classification": warmed.append((name, task))},
    )
    champion = tomllib.loads((DEPLOY / "job.toml").read_text())["learn"]["learner"]
    challenger = SERVICES["challenger"]["command"][-2]
    assert {(champion, "classification"), (challenger, "classification")} <= set(warmed)


class Composition:
    """Compose's own services, as processes on free ports and on the pipeline's topics."""

    def __init__(self, pipeline, folder):
        self.pipeline, self.job = pipeline, folder / "job.toml"
        self.services = {name: service for name, service in SERVICES.items() if "build" in service}
        self.ports = {name: free_port() for name in self.services}
        self.job.write_text((DEPLOY / "job.toml").read_text())

    def start(self, name):
        service, port, prefix = self.services[name], self.ports[name], self.pipeline.names.prefix
        variables = service["environment"] | self.pipeline.variables
        variables |= {"IBLDS_METRICS_HOST": "127.0.0.1", "IBLDS_METRICS_PORT": str(port)}
        variables |= {"IBLDS_EVENTS_TOPIC": f"{prefix}-in", "IBLDS_LABELS_TOPIC": f"{prefix}-out"}
        variables |= {"IBLDS_CONFIG": str(self.job)} if "volumes" in service else {}
        here = {"0.0.0.0": "127.0.0.1", "8080": port}
        command = [here.get(word, word) for word in service["command"]]
        return self.pipeline.adopt(Service(command, variables))

    def is_healthy(self, name):
        probe = re.sub("9464|8080", str(self.ports[name]), self._probe(name))
        return subprocess.run([sys.executable, "-c", probe], check=False).returncode == 0

    def prometheus_config(self, scrape_seconds):
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"]["scrape_interval"] = f"{scrape_seconds}s"
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        for job in config["scrape_configs"]:
            (found,) = job.pop("dns_sd_configs")
            (name,) = found["names"]
            assert f":{found['port']}/" in self._probe(name)
            job["static_configs"] = [{"targets": [f"127.0.0.1:{self.ports[name]}"]}]
        return config

    def _probe(self, name):
        return self.services[name]["healthcheck"]["test"][-1]


def start_a_stream_of_numbers(pipeline, folder):
    """Compose has none. Returns the port of its series."""
    (folder / "numbers.csv").write_text("a,y\n" + "".join(f"{n},{n / 7}\n" for n in range(99)))
    bounds = ("--interval", 0.9, "--quantiles", 0.5)
    pipeline.start("learn", "--learner", "window", "--task", "regression", *bounds)
    late = ("--loop", "--rate", 50, "--label-delay", 5)
    pipeline.start("produce", folder / "numbers.csv", "--task", "regression", *late)
    return pipeline.start("metrics").port


def call_the_gateway(port):
    """Nothing in Compose does."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection, suppress(OSError):
        connection.request("POST", "/streams/sine2/predict", '{"x": {"x1": 0.3, "x2": 0.9}}')
        connection.getresponse().read()


@pytest.mark.timeout(900)
@pytest.mark.long
def test_the_composed_services_fill_every_panel(kafka, tmp_path, pytestconfig):
    prometheus, web_port = need_program("prometheus"), free_port()
    scrape_seconds = pytestconfig.getoption("--scrape-seconds")
    batched = {"IBLDS_KAFKA_LINGER_MS": "200"}  # a request for each record would fill two cores
    with Pipeline(kafka, None, **batched) as pipeline, Pipeline(kafka, **batched) as numbers:
        compose = Composition(pipeline, tmp_path)
        once = [name for name, service in compose.services.items() if service["restart"] == "no"]
        assert [service.wait() for service in list(map(compose.start, once))] == [0, 0]
        running = {name: compose.start(name) for name in compose.services if name not in once}
        config = compose.prometheus_config(scrape_seconds)
        of_numbers = f"127.0.0.1:{start_a_stream_of_numbers(numbers, tmp_path)}"
        config["scrape_configs"][-1]["static_configs"][0]["targets"].append(of_numbers)
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

        empty = {as_grafana_sends(query, scrape_seconds) for query in QUERIES}
        empty |= {'iblds_served_total{learner="challenger"} > 0', "min(up) == 1"}

        def is_filled():
            call_the_gateway(compose.ports["gateway"])
            empty.difference_update([query for query in empty if has_data(web_port, query)])
            return not empty

        options = [f"--web.listen-address=127.0.0.1:{web_port}", "--log.level=error"]
        with subprocess.Popen(
            [prometheus, "--storage.tsdb.path=data", "--config.file=prometheus.yml", *options],
            cwd=tmp_path,
        ) as server:
            try:
                eventually(lambda: fetch(web_port, "/-/ready"))
                with suppress(TimeoutError):
                    eventually(is_filled, timeout=150 + 5 * scrape_seconds, pause=1)
                assert not empty, "\n".join(empty)
            finally:
                server.terminate()
        for name, service in running.items():
            assert service.process.poll() is None, name
            assert "healthcheck" not in compose.services[name] or compose.is_healthy(name)
