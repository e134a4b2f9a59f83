"""Runs third-party servers as child processes, and talks to them over HTTP."""

import ctypes
import json
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from harness.processes import eventually

_START_SECONDS = 120
_STOP_SECONDS = 30


class UnavailableError(RuntimeError):
    """This machine lacks a program that a server needs."""


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise UnavailableError(f"`{name}` is not on the PATH")


def java(heap: str) -> list[str]:
    """Returns the start of a Java command line, tuned for a short run on few cores."""
    return [program("java"), f"-Xmx{heap}", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


class Child:
    """A child process that logs to a file. On Linux, it stops when its starting thread exits."""

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        stop_signal: int = signal.SIGTERM,
        **popen_options: Any,
    ) -> None:
        self._log, self._stop_signal = log, stop_signal
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=_on_parent_death(stop_signal),
                **popen_options,
            )

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        def is_met() -> object:
            if self.process.poll() is not None:
                raise RuntimeError(
                    f"the process exited while waiting for {what}: {self.log_tail()}"
                )
            return condition()

        try:
            eventually(is_met, what, _START_SECONDS)
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {self.log_tail()}") from None

    def stop(self) -> None:
        self.process.send_signal(self._stop_signal)
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def log_tail(self) -> str:
        return f"{self._log} ends with\n{self._log.read_text(errors='replace')[-2000:]}"


def _on_parent_death(stop_signal: int) -> Callable[[], object] | None:
    if sys.platform != "linux":
        return None
    prctl, set_parent_death_signal = ctypes.CDLL(None).prctl, 1
    return lambda: prctl(set_parent_death_signal, stop_signal)


def request_json(url: str, body: object = None) -> Any:
    """GETs JSON, or POSTs it if there is a body."""
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Content-Type": "application/json"})
    try:
        # A proxy from the environment could not reach our loopback.
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)
    except HTTPError as error:
        with error:
            raise OSError(f"{url} answered {error.code}: {error.read().decode()}") from None


def responds(url: str) -> bool:
    try:
        request_json(url)
    except OSError:
        return False
    return True
