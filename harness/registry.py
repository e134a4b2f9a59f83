"""Runs a real schema registry, Apicurio with in-memory storage, as a child process.

confluent-kafka's Avro and JSON Schema serializers work with it; its Protobuf serializer does not.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from harness.maven import build
from harness.servers import Child, java, responds
from iblds_cli.brokers.apache import free_port

# Later versions cannot be assembled from Maven Central alone.
APICURIO_VERSION = "2.1.5.Final"
_POM = f"""
  <properties>
    <quarkus.index-dependency.app.group-id>io.apicurio</quarkus.index-dependency.app.group-id>
    <quarkus.index-dependency.app.artifact-id
      >apicurio-registry-app</quarkus.index-dependency.app.artifact-id>
  </properties>
  <dependencyManagement><dependencies>
    <dependency>
      <groupId>io.apicurio</groupId><artifactId>apicurio-registry</artifactId>
      <version>{APICURIO_VERSION}</version><type>pom</type><scope>import</scope>
    </dependency>
    <!-- Some mirrors lack the parent POM of 2.2.3, which Apicurio names. -->
    <dependency>
      <groupId>io.quarkus</groupId><artifactId>quarkus-resteasy-jackson</artifactId>
      <version>2.2.5.Final</version>
    </dependency>
  </dependencies></dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>io.apicurio</groupId><artifactId>apicurio-registry-app</artifactId>
      <version>{APICURIO_VERSION}</version>
      <!-- Central has this library under another name: the next dependency. -->
      <exclusions><exclusion>
        <groupId>com.github.everit-org.json-schema</groupId><artifactId>*</artifactId>
      </exclusion></exclusions>
    </dependency>
    <dependency>
      <groupId>com.github.erosb</groupId><artifactId>everit-json-schema</artifactId>
      <version>1.14.1</version>
    </dependency>
  </dependencies>
  <build><plugins><plugin>
    <groupId>io.quarkus</groupId><artifactId>quarkus-maven-plugin</artifactId>
    <version>2.2.3.Final</version>
    <executions><execution><goals><goal>build</goal></goals></execution></executions>
  </plugin></plugins></build>
"""


class LocalRegistry:
    """A schema registry on loopback. A restart keeps its address but loses its schemas."""

    def __init__(self, folder: Path) -> None:
        self._folder, port = folder.resolve(), free_port()
        self.url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
        self._command = [
            *java("400m"),
            "-Dquarkus.http.host=127.0.0.1",
            f"-Dquarkus.http.port={port}",
            "-jar",
            str(build("registry", _POM, "package") / "registry-1-runner.jar"),
        ]
        self._server: Child | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Starts the registry and waits until clients can connect."""
        if self._server is not None:
            return
        self._server = Child(self._command, self._folder / "registry.log", cwd=self._folder)
        try:
            self._server.wait_until(lambda: responds(f"{self.url}/subjects"), "the registry")
        except BaseException:
            self.stop()
            raise

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Pauses the registry inside the block, so it answers nothing but keeps its schemas."""
        assert self._server
        self._server.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._server.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        if self._server is not None:
            self._server.stop()
            self._server = None
