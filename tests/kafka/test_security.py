import json

import pytest
import trustme

from harness.processes import Service, run_iblds
from iblds.kafka.settings import KafkaSettings, redacted
from iblds_cli.brokers.apache import free_port
from tests.conftest import local_kafka
from tests.support import one_line_error

PASSWORD = "correct-horse"
LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Variables for a client of a broker that takes SASL/PLAIN over TLS."""
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (folder / "server.pem").write_bytes(pkcs8(certificate) + certificate.cert_chain_pems[0].bytes())
    plain, secure = free_port(), free_port()
    settings = {
        "listeners": f"PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{secure}",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
        "SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{LOGIN} required user_app="{PASSWORD}";',
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "server.pem"),
    }
    (folder / "client.properties").write_text(
        f"# a comment\nbootstrap.servers=127.0.0.1:{secure}\nsecurity.protocol=SASL_SSL\n"
        f"sasl.mechanism = PLAIN\nsasl.username=app\nssl.ca.location={folder / 'ca.pem'}\n"
    )
    with local_kafka(folder, settings, plain):
        yield {
            "IBLDS_KAFKA_CONFIG": str(folder / "client.properties"),
            "IBLDS_KAFKA_SASL_PASSWORD": PASSWORD,
        }


def pkcs8(certificate):
    from cryptography.hazmat.primitives import serialization as s

    key = s.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    return key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())


def test_the_pipeline_runs_over_sasl_and_tls(secured):
    run_iblds("topics", "create", "--partitions", 1, variables=secured)
    run_iblds("produce", "sine2", "--examples", 300, variables=secured)
    worker = Service(
        ["learn", "--log-level", "debug"], secured | {"IBLDS_KAFKA_DEBUG": "conf,security"}
    )
    try:
        worker.reaches("worker_records_total", 300)
        asked = run_iblds("query", '{"x1": 0.5, "x2": 0.9}', "--stream", "sine2", variables=secured)
    finally:
        assert worker.stop() == 0
    assert json.loads(asked.stdout)["examples"] == 300
    assert worker.events("checkpoint committed")
    assert PASSWORD not in "".join(worker.lines)


def test_a_wrong_password_is_one_line_that_does_not_show_it(secured):
    done = run_iblds(
        "learn", variables=secured | {"IBLDS_KAFKA_SASL_PASSWORD": "tr0ub4dor"}, check=False
    )
    assert "cannot log in to Kafka" in one_line_error(done)
    assert len(done.stderr.splitlines()) == 1
    assert "tr0ub4dor" not in done.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("sasl.password hunter2=", "line 1: expected name=value"),
        ("sasl.password=hunter2\nsecurity.protocol=hunter2", "security.protocol"),
        ("sasl.pasword=hunter2", "sasl.pasword"),
        ("basic.auth.user.info=app:hunter2\nsecurity.protocol=hunter2", "Kafka settings"),
    ],
)
def test_a_mistake_in_the_settings_does_not_show_a_secret(tmp_path, content, cause):
    (tmp_path / "kafka").write_text(content)
    message = one_line_error(run_iblds("learn", "--kafka-config", tmp_path / "kafka", check=False))
    assert cause in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("basic.auth.user.info", "app:{}"),
        ("schema.registry.basic.auth.user.info", "app:{}"),
        ("schema.registry.url", "https://app:{}@registry.example"),
        ("sasl.jaas.config", 'Login required username="app" password="{}";'),
        ("sasl.oauthbearer.config", "principal=app secret={}"),
        ("sasl.oauthbearer.client.secret", "{}"),
        ("bearer.auth.token", "{}"),
        ("ssl.key.pem", "{}"),
        ("SSL.KEY.PASSWORD", "{}"),
    ],
)
def test_no_secret_is_shown_whole_or_in_part(tmp_path, name, value):
    secret = f"s3cret-of-{name[::-1]}"
    (tmp_path / "kafka").write_text(f"{name}={value.format(secret)}")
    settings = KafkaSettings(kafka_config=tmp_path / "kafka")
    given = settings.properties | settings.registry_properties
    shown = given[name.removeprefix("schema.registry.")]
    assert secret in shown
    assert secret not in redacted(shown if "://" in value else f"{shown}, or just {secret}")
