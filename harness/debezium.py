"""Runs PostgreSQL and a real Kafka Connect, which captures database changes with Debezium."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from harness.maven import build
from harness.servers import Child, UnavailableError, java, request_json, responds
from iblds_cli.brokers.apache import free_port
from iblds_cli.brokers.artifacts import KAFKA_VERSION

DEBEZIUM_VERSION = "3.7.1.Final"
_ARTIFACTS = (
    ("org.apache.kafka", "connect-runtime", KAFKA_VERSION),
    ("org.apache.kafka", "connect-json", KAFKA_VERSION),
    ("org.apache.kafka", "connect-transforms", KAFKA_VERSION),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", "2.25.5"),
    ("io.debezium", "debezium-connector-postgres", DEBEZIUM_VERSION),
)
_JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"


class LocalDebezium:
    """A temporary PostgreSQL database with Kafka Connect, for the length of a `with` block.

    Afterwards, the logs remain in `folder` and the topics remain in Kafka.
    """

    def __init__(self, folder: Path, kafka_address: str, topic_prefix: str) -> None:
        self._folder, self._kafka, self._prefix = folder.resolve(), kafka_address, topic_prefix
        self._postgres = _postgres_bin_folder()
        self._java = [*java("512m"), "-Dlog4j2.level=INFO", "-cp", str(_jars() / "*")]
        self._running = ExitStack()

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            self._start_postgres(stack)
            self._start_connect(stack)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def sql(self, statement: str) -> str:
        """Commits the statement and returns its rows, one a line, with `|` between columns."""
        options = ("--no-psqlrc", "--quiet", "--no-align", "--tuples-only")
        return self._run("psql", *self._login, *options, "--command", statement)

    def capture(
        self, table: str, name: str | None = None, *, schemas: bool, **connector_settings: object
    ) -> str:
        """Starts a connector, and returns the table's topic once changes are streaming.

        Connectors on one table need different names. In a setting name without dots, underscores
        become dots, as in `decimal_handling_mode="string"`. The table's initial snapshot may reach
        Kafka shortly after this returns.
        """
        name = name or table
        table = table if "." in table else f"public.{table}"
        slot = f"iblds_{uuid.uuid4().hex}"
        settings: dict[str, object] = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1",
            "database.port": self._database_port,
            "database.user": "postgres",
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
            "slot.name": slot,
            "publication.name": slot,
            # A publication of all tables would forbid updates to any that lacks a key.
            "publication.autocreate.mode": "filtered",
            "table.include.list": table,
            "snapshot.mode": "initial",
            "poll.interval.ms": 50,
            "topic.prefix": f"{self._prefix}.{name}",
            "topic.creation.default.partitions": 1,
            "topic.creation.default.replication.factor": 1,
            "key.converter": _JSON_CONVERTER,
            "key.converter.schemas.enable": schemas,
            "value.converter": _JSON_CONVERTER,
            "value.converter.schemas.enable": schemas,
        }
        for key, value in connector_settings.items():
            settings[key if "." in key else key.replace("_", ".")] = value
        config = {key: _config_value(value) for key, value in settings.items()}
        request_json(self._connectors, {"name": name, "config": config})
        self._connect.wait_until(
            lambda: self._is_streaming(name, config["slot.name"]), f"connector {name}"
        )
        return f"{config['topic.prefix']}.{table}"

    def _is_streaming(self, name: str, slot: str) -> bool:
        status = request_json(f"{self._connectors}/{name}/status")
        for part in (status["connector"], *status["tasks"]):
            if part["state"] == "FAILED":
                raise RuntimeError(f"connector {name} failed: {part['trace'][:2000]}")
        # A slot is also active while it is being created, before the snapshot.
        state = self.sql(
            "select state from pg_stat_replication join pg_replication_slots on pid = active_pid"
            f" where slot_name = '{slot}'"
        )
        return state == "streaming"

    def _start_postgres(self, stack: ExitStack) -> None:
        # The data is outside our folder, which the server's account may not be able to access.
        data = stack.enter_context(tempfile.TemporaryDirectory(prefix="iblds-postgres-"))
        account = _postgres_account()
        if account:
            os.chown(data, account["user"], account["group"])
        options = ("--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale")
        self._run("initdb", *options, "--no-sync", data, cwd=data, **account)
        self._database_port = free_port()
        self._login = ("--host=127.0.0.1", f"--port={self._database_port}", "--username=postgres")
        command = [
            str(self._postgres / "postgres"),
            *("-D", data),
            "--listen_addresses=127.0.0.1",
            f"--port={self._database_port}",
            "--unix_socket_directories=",
            "--wal_level=logical",
            "--fsync=off",
            "--timezone=UTC",
        ]
        # SIGINT stops PostgreSQL at once. On SIGTERM it would wait for its clients to disconnect.
        server = Child(command, self._folder / "postgres.log", signal.SIGINT, cwd=data, **account)
        stack.callback(server.stop)
        probe = [str(self._postgres / "pg_isready"), "--quiet", *self._login]
        server.wait_until(lambda: subprocess.call(probe) == 0, "PostgreSQL")

    def _start_connect(self, stack: ExitStack) -> None:
        url = f"http://127.0.0.1:{free_port()}"
        self._connectors = f"{url}/connectors"
        settings = {
            "bootstrap.servers": self._kafka,
            "listeners": url,
            "key.converter": _JSON_CONVERTER,
            "value.converter": _JSON_CONVERTER,
            "offset.storage.file.filename": "connect.offsets",
            "plugin.discovery": "service_load",  # scanning every class is slow
        }
        text = "".join(f"{name}={value}\n" for name, value in settings.items())
        (self._folder / "connect.properties").write_text(text)
        # Offsets from an earlier database would suppress the snapshot.
        (self._folder / "connect.offsets").unlink(missing_ok=True)
        self._connect = Child(
            [*self._java, "org.apache.kafka.connect.cli.ConnectStandalone", "connect.properties"],
            self._folder / "connect.log",
            cwd=self._folder,
        )
        stack.callback(self._connect.stop)
        self._connect.wait_until(lambda: responds(f"{url}/health"), "Kafka Connect")

    def _run(self, name: str, *arguments: str, **popen_options: Any) -> str:
        # Variables such as PGDATABASE would refer to some other server.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PG")}
        result = subprocess.run(
            [self._postgres / name, *arguments],
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
            **popen_options,
        )
        if result.returncode:
            raise RuntimeError(f"{name} failed: {result.stderr}")
        return str(result.stdout).removesuffix("\n")


def _config_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _jars() -> Path:
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>"
        f"<version>{version}</version></dependency>\n"
        for group, artifact, version in _ARTIFACTS
    )
    body = f"<dependencies>\n{dependencies}</dependencies>"
    target = build("connect", body, "dependency:copy-dependencies", "-DincludeScope=runtime")
    return target / "dependency"


def _postgres_bin_folder() -> Path:
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    # Debian keeps the server's programs off the PATH.
    if pg_config := shutil.which("pg_config"):
        result = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        folder = Path(result.stdout.strip())
        if not result.returncode and (folder / "initdb").exists():
            return folder
    raise UnavailableError("PostgreSQL's server is missing: put `initdb` on the PATH")


def _postgres_account() -> dict[str, Any]:
    """Returns `subprocess` arguments that switch user, as PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    for name in ("postgres", "nobody"):
        try:
            account = pwd.getpwnam(name)
        except KeyError:
            continue
        return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    raise UnavailableError("root needs an account `postgres` or `nobody` to run PostgreSQL")
