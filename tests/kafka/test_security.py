"""Tests TLS, SASL, the documented ACLs and the redaction of secrets."""

import json
import re
import time
from base64 import urlsafe_b64encode

import pytest
import trustme
from confluent_kafka.admin import AclBinding

from harness.processes import Service, run_iblds
from iblds.kafka.cluster import Cluster
from iblds.kafka.settings import KafkaSettings, redacted
from iblds_cli.brokers.apache import free_port
from tests.conftest import ROOT, local_kafka
from tests.support import one_line_error

PASSWORD = "correct-horse"
LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule"
TOKEN_LOGIN = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Starts a broker with SASL over TLS, and yields a client's environment variables."""
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (folder / "server.pem").write_bytes(pkcs8(certificate) + certificate.cert_chain_pems[0].bytes())
    plain, secure = free_port(), free_port()
    users = " ".join(
        f'user_{name}="{PASSWORD}"' for name in ("admin", "app", "guest", "blind", "old")
    )
    settings = {
        "listeners": f"PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{secure}",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
        "SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{LOGIN} required {users};",
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": f"{TOKEN_LOGIN} required "
        'unsecuredLoginStringClaim_sub="broker";',
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "server.pem"),
    }
    (folder / "client.properties").write_text(
        f"# a comment\nbootstrap.servers=127.0.0.1:{secure}\nsecurity.protocol=SASL_SSL\n"
        f"sasl.mechanism = PLAIN\nsasl.username=app\nssl.ca.location={folder / 'ca.pem'}\n"
    )
    with local_kafka(folder, settings, plain) as broker:
        admin = Cluster(KafkaSettings(broker.address)).admin
        grant(admin, "app", documented_rights())
        # AlterConfigs implies DescribeConfigs.
        grant(admin, "blind", [acl for acl in documented_rights() if "Configs" not in acl[1]])
        for topic in ("examples", "queries", "answers", "scores", "dead-letters", "state"):
            grant(admin, "old", documented_rights(), f"iblds-old.{topic}")
        grant(admin, "old", [acl for acl in documented_rights() if acl[0] != "topic"])
        yield {
            "IBLDS_KAFKA_CONFIG": str(folder / "client.properties"),
            "IBLDS_KAFKA_SASL_PASSWORD": PASSWORD,
        }


def documented_rights():
    rows = re.findall(
        r"^\| (topic|group|transactional id)s that start with the prefix \| ([\w, ]+) \|",
        (ROOT / "docs/clusters.md").read_text(),
        re.MULTILINE,
    )
    return [(kind, right) for kind, rights in rows for right in rights.split(", ")]


def check_learns_and_answers(account, *options, **worker_variables):
    run_iblds("produce", "sine2", "--examples", 300, variables=account)
    worker = Service(["learn", *options], account | worker_variables)
    try:
        worker.reaches("worker_records_total", 300)
        asked = run_iblds("query", '{"x1": 0.5, "x2": 0.9}', "--stream", "sine2", variables=account)
    finally:
        assert worker.stop() == 0
    assert json.loads(asked.stdout)["examples"] == 300
    return worker


def grant(admin, user, rights, prefix="iblds"):
    bindings = [
        AclBinding(
            kind.replace(" ", "_").upper(),
            prefix,
            "PREFIXED",
            f"User:{user}",
            "*",
            re.sub("(?<=.)([A-Z])", r"_\1", right).upper(),
            "ALLOW",
        )
        for kind, right in rights
    ]
    for request in admin.create_acls(bindings).values():
        request.result()


def token(config):
    """Returns an unsigned OAuth token, which the broker's default validator accepts."""
    now = time.time()
    parts = {"alg": "none"}, {"sub": "app", "iat": now - 5, "exp": now + 3_600}
    encoded = (urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
    return ".".join([*encoded, ""]), now + 3_600


def pkcs8(certificate):
    from cryptography.hazmat.primitives import serialization as s

    key = s.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    return key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())


@pytest.mark.parametrize("mechanism", ["PLAIN", "OAUTHBEARER"])
def test_the_pipeline_runs_over_tls_with_the_documented_rights(secured, mechanism):
    secured = secured | {"IBLDS_PREFIX": f"iblds-{mechanism}"}
    if mechanism == "OAUTHBEARER":
        secured["IBLDS_KAFKA_SASL_MECHANISM"] = mechanism
        secured["IBLDS_KAFKA_OAUTH__CB"] = "tests.kafka.test_security:token"
    run_iblds("topics", "check", variables=secured)
    run_iblds("topics", "create", "--partitions", 1, variables=secured)
    worker = check_learns_and_answers(
        secured, "--log-level", "debug", IBLDS_KAFKA_DEBUG="conf,security"
    )
    assert worker.events("checkpoint committed")
    assert PASSWORD not in "".join(worker.lines)
    run_iblds("topics", "check", variables=secured)
    run_iblds("state", "reset", "--all", variables=secured)


def test_the_check_names_each_missing_right(secured):
    guest = secured | {"IBLDS_KAFKA_SASL_USERNAME": "guest"}
    checked = run_iblds("topics", "check", variables=guest, check=False)
    assert "is not suitable" in one_line_error(checked)
    assert "iblds.examples is closed to this account: grant Read and Write on it" in checked.stdout
    assert "grant Read on those that start with iblds." in checked.stdout
    assert "grant Write on the transactional ids that start with iblds." in checked.stdout


def test_a_relay_needs_to_write_to_an_examples_topic_of_the_users(secured):
    check = "topics", "check", "--examples-topic", "theirs"
    assert "grant Read on it" in run_iblds(*check, variables=secured, check=False).stdout
    relayed = run_iblds(*check, "--events-topic", "events", variables=secured, check=False).stdout
    assert "theirs is closed to this account: grant Read and Write on it" in relayed
    assert "iblds.pending cannot be checked while theirs is closed" in relayed


def test_an_account_without_rights_to_a_topic_is_told_what_to_do(secured):
    secured = secured | {"IBLDS_PREFIX": "iblds-old"}
    run_iblds("topics", "create", "--partitions", 1, variables=secured)
    old = secured | {"IBLDS_KAFKA_SASL_USERNAME": "old"}
    message = one_line_error(run_iblds("learn", variables=old, check=False))
    assert "iblds-old.posted-labels is closed to this account" in message
    assert "`iblds topics create`" in message


def test_settings_that_may_not_be_read_are_a_warning(secured):
    blind = secured | {"IBLDS_KAFKA_SASL_USERNAME": "blind"}
    assert "grant DescribeConfigs" in run_iblds("topics", "create", variables=blind).stderr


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
        ("sasl.password=hunter2\noauth_cb=absent:token", "cannot be imported"),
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
