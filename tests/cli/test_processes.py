"""Tests that the demo and the broker run, and that they leave no process behind."""

import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from harness.pipeline import Pipeline
from harness.processes import Service, eventually, run_iblds
from iblds_cli.brokers import artifacts
from iblds_cli.brokers.apache import free_port
from iblds_cli.demo.scrape import scrape
from tests.conftest import local_kafka
from tests.support import one_line_error

pytestmark = pytest.mark.broker


@contextmanager
def started(*arguments):
    service = Service(arguments, {})
    try:
        yield service
    except Exception:
        print(*service.lines[-25:])
        raise
    finally:
        service.kill()


def children_of(service):
    return psutil.Process(service.process.pid).children(recursive=True)


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def summary_of(output, streams):
    return {line.split()[0]: line.split()[1:] for line in output.splitlines()[-2 - streams : -2]}


def test_the_shortest_demo_has_every_stream(tmp_path):
    user_file = tmp_path / "[bold]mine.csv"
    user_file.write_text("size,label\n" + "1,a\n9,b\n" * 20)
    output = run_iblds("demo", "--duration", 0.001, "--file", user_file).stdout
    assert summary_of(output, 2).keys() == {"sine2", "[bold]mine"}
    assert "\nThe job answered " in output


@pytest.mark.long
def test_the_demo_tells_its_story_and_ends_with_a_summary(kafka):
    with started("demo", "--duration", 0, "--bootstrap-servers", kafka) as demo:
        eventually(lambda: "Starting on" in "".join(demo.lines), "the compiler", timeout=180)
        for pattern in ("has recovered", "learned that terminal", "learned that .* gifts"):
            eventually(lambda pattern=pattern: re.search(pattern, "".join(demo.lines)), timeout=120)
        children = children_of(demo)
        demo.process.send_signal(signal.SIGINT)
        assert demo.wait() == 0
    assert have_ended(children)
    output = "".join(demo.lines)
    _, accuracy, _, alarms = summary_of(output, 1)["sine2"]
    assert float(accuracy) > 0.8
    assert int(alarms) > 0
    assert re.search(r"\n[1-9][\d,]* queries answered", output)
    assert "\x1b" not in output
    with Pipeline(kafka, partitions=None) as pipeline:
        assert not [t for t in pipeline.cluster.admin.list_topics().topics if "demo" in t]


@pytest.mark.parametrize(("ending", "status"), [("child dies", 1), ("killed", -9)])
@pytest.mark.long
def test_the_children_exit_however_the_demo_ends(ending, status):
    port = free_port()
    with started("demo", "--duration", 0, "--rate", 10, "--metrics-port", port) as demo:
        eventually(lambda: "sine2" in scrape(port), timeout=240)
        children = children_of(demo)
        assert len(children) == 8
        if ending == "child dies":
            next(child for child in children if "--learner" in child.cmdline()).kill()
        else:
            demo.process.kill()
        assert demo.wait() == status
    eventually(lambda: have_ended(children))
    assert ("the learner stopped" in demo.lines[-1]) == (ending == "child dies")


@pytest.mark.long
def test_the_broker_keeps_its_data_and_stops_cleanly(tmp_path):
    port = free_port()
    local_kafka(tmp_path)  # skips the test if Kafka is unavailable
    for is_second_run in (False, True):
        with started("broker", "--port", port, "--data-dir", tmp_path) as broker:
            eventually(lambda: f"Kafka is ready at 127.0.0.1:{port}\n" in broker.lines, timeout=120)
            java = children_of(broker)
            listeners = [c.laddr.ip for c in java[0].net_connections() if c.status == "LISTEN"]
            assert {ip.removeprefix("::ffff:") for ip in listeners} == {"127.0.0.1"}
            create = "topics", "create", "--bootstrap-servers", f"127.0.0.1:{port}"
            created = run_iblds(*create, *(() if is_second_run else ("--partitions", 3)))
            assert "iblds.examples: 3 partitions" in created.stdout
            assert "in use" in one_line_error(run_iblds("broker", "--port", port, check=False))
            assert broker.stop() == 0
        assert have_ended(java)
        assert (tmp_path / "data" / ".kafka_cleanshutdown").exists()


def test_brokers_that_start_together_fetch_kafka_once(tmp_path, monkeypatch):
    fetches = []

    def fetch(cache, announce):
        fetches.append(cache)
        time.sleep(0.2)
        return [__file__]

    monkeypatch.setattr(artifacts, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(artifacts, "_fetch", fetch)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(artifacts.class_path, [print] * 3)) == {__file__}
    assert len(fetches) == 1
