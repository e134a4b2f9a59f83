"""`iblds` as a child process whose log can be watched."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from iblds_cli.demo.scrape import Figures, fetch, scrape

T = TypeVar("T")

IBLDS = (sys.executable, "-m", "iblds_cli")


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
    command = [*IBLDS, *map(str, arguments)]
    environment = {**os.environ, **(variables or {})}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=280, **more
    )
    if check and done.returncode:
        raise RuntimeError(f"{arguments} failed: {done.stderr}")
    return done


class Service:
    def __init__(self, arguments: Sequence[object], variables: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            [*IBLDS, *map(str, arguments)],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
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
        assert self.process.stdout
        with self.process.stdout as output:
            for line in output:
                if self.kill_at and self.kill_at in line:
                    self.process.kill()
                self.lines.append(line)
