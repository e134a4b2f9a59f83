"""Builds Java servers from Maven artifacts."""

import fcntl
import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.servers import Child, UnavailableError, program
from iblds.settings import cache_folder

_BUILD_SECONDS = 1200
_POM_TEMPLATE = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>iblds</groupId><artifactId>{name}</artifactId><version>1</version>
  {body}
</project>
"""
# The artifacts' own POMs name more repositories, and Maven hangs on those it cannot reach.
_CENTRAL_ONLY = """<settings><mirrors>
  <mirror><id>central</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>
</mirrors></settings>
"""


def build(name: str, body: str, *arguments: str) -> Path:
    """Runs Maven once on a POM with this body, and returns its `target` folder."""
    pom = _POM_TEMPLATE.format(name=name, body=body)
    digest = hashlib.sha256(repr((pom, arguments)).encode()).hexdigest()[:12]
    folder = cache_folder().resolve() / "maven" / f"{name}-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test processes share one build
        if not (folder / "built").exists():
            shutil.rmtree(folder / "target", ignore_errors=True)
            (folder / "pom.xml").write_text(pom)
            _run_maven(folder, arguments)
            (folder / "built").touch()
    return folder / "target"


def _run_maven(folder: Path, arguments: Sequence[str]) -> None:
    program("java")
    # Ours are passed as global settings, so a mirror or proxy in the user's settings still applies.
    command = [program("mvn"), "--batch-mode", "--global-settings", "settings.xml", *arguments]
    try:
        from jgo.constants import MAVEN_CENTRAL_URL
    except ImportError:
        raise UnavailableError("finding Maven Central needs the extra `broker`") from None
    (folder / "settings.xml").write_text(_CENTRAL_ONLY.format(url=MAVEN_CENTRAL_URL))
    maven = Child(command, folder / "maven.log", cwd=folder)
    try:
        if maven.process.wait(_BUILD_SECONDS):
            raise RuntimeError(f"Maven failed: {maven.log_tail()}")
    finally:
        maven.stop()
