"""`iblds` as a child process whose log can be watched."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from harness.forking import Fork
from iblds_cli.demo.scrape import Figures, fetch, scrape

T = TypeVar("T")

IBLDS = (sys.executable, "-m", "iblds_cli")
# The tests set it. A benchmark does not, since a fork's memory would tell nothing.
FORKING_VARIABLE = "TEST_FORKS"
_PARENTS = ("broker", "demo", "reproduce", "run")
_READ_AT_START = ("IBLDS_CACHE_DIR", "PYTHONPATH")


def eventually(
    condition: Callable[[], T | None], what: str = "", timeout: float = 60, pause: float = 0.05
) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
    return result


def run_iblds(
    *arguments: object, variables: Mapping[str, str] | None = None, check: bool = True, **more: Any
) -> subprocess.CompletedProcess[str]:
    words, environment = list(map(str, arguments)), {**os.environ, **(variables or {})}
    if _may_fork(words, variables or {}) and more.keys() <= {"cwd"}:
        done = _run_fork(words, environment, str(more.get("cwd") or Path.cwd()))
    else:
        done = subprocess.run(
            [*IBLDS, *words], env=environment, capture_output=True, text=True, timeout=280, **more
        )
    if check and done.returncode:
        raise RuntimeError(f"{arguments} failed: {done.stderr}")
    return done


def _may_fork(words: Sequence[str], variables: Mapping[str, str]) -> bool:
    is_plain = words[0] not in _PARENTS and not any(own in variables for own in _READ_AT_START)
    return is_plain and os.environ.get(FORKING_VARIABLE) == "1"


def _run_fork(
    words: list[str], environment: Mapping[str, str], cwd: str
) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        fork = Fork(words, environment, cwd, out.fileno(), err.fileno())
        try:
            status = fork.wait(280)
        finally:
            fork.kill()
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(words, status, out.read(), err.read())


class Service:
    def __init__(self, arguments: Sequence[object], variables: Mapping[str, str]) -> None:
        words, environment = list(map(str, arguments)), {**os.environ, **variables}
        self._output, pipe = os.pipe()
        self.process: Fork | subprocess.Popen[bytes]
        if _may_fork(words, variables):
            self.process = Fork(words, environment, str(Path.cwd()), pipe, pipe)
        else:
            self.process = subprocess.Popen(
                [*IBLDS, *words],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
            )
        os.close(pipe)
        self.lines: list[str] = []
        self.kill_at: str | None = None
        """A log event at which the process is killed on the spot."""
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def events(self, name: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.lines if f'"event": "{name}"' in line]

    @property
    def port(self) -> int:
        return int(eventually(lambda: self._alive() and self.events("worker started"))[0]["port"])  # type: ignore[index]

    def ready(self) -> "Service":
        eventually(lambda: self._alive() and fetch(self.port, "/readyz"), "readiness")
        return self

    def figures(self, stream: str = "") -> Figures:
        self._alive()
        return scrape(self.port).get(stream, {})

    def reaches(self, name: str, value: float, stream: str = "", timeout: float = 60) -> Figures:
        try:
            eventually(lambda: self.figures(stream).get(name, -1) >= value, timeout=timeout)
        except TimeoutError:
            raise TimeoutError(
                f"{stream} {name} is short of {value}: {self.figures(stream)}"
            ) from None
        return self.figures(stream)

    def stop(self) -> int:
        self.process.terminate()
        return self.wait()

    def kill(self) -> None:
        self.process.kill()
        self.wait()

    def wait(self, timeout: float = 90) -> int:
        status = self.process.wait(timeout)
        self._watcher.join()
        return status

    def _alive(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"ended with {self.wait()}: {''.join(self.lines[-20:])}")
        return True

    def _watch(self) -> None:
        with os.fdopen(self._output) as output:
            for line in output:
                if self.kill_at and self.kill_at in line:
                    self.process.kill()
                self.lines.append(line)
