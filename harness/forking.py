"""Commands as forks of a process that has done their imports, which take most of a start."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["harness.preloaded"])
# Only one thread can read a child's status, and starting one reads those of all others.
_POLLING = threading.Lock()


class Fork:
    """As much of `subprocess.Popen` as the tests use. It gets copies of the two descriptors."""

    def __init__(
        self, args: Sequence[str], environment: Mapping[str, str], cwd: str, out: int, err: int
    ) -> None:
        self.args = args
        with Connection(os.dup(out)) as own_out, Connection(os.dup(err)) as own_err, _POLLING:
            given = args, dict(environment), cwd, own_out, own_err
            self._process = _CONTEXT.Process(target=_run, args=given, daemon=True)
            self._process.start()
        self.pid = self._process.pid or 0

    @property
    def returncode(self) -> int | None:
        return self.poll()

    def poll(self) -> int | None:
        with _POLLING:
            return self._process.exitcode

    def wait(self, timeout: float) -> int:
        if self.poll() is None:
            wait([self._process.sentinel], timeout)
        if (status := self.poll()) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return status

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if self.poll() is None:
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def _run(
    args: Sequence[str], environment: dict[str, str], cwd: str, out: Connection, err: Connection
) -> None:
    from iblds_cli.main import main

    for given, descriptor in ((out, 1), (err, 2)):
        with given:
            os.dup2(given.fileno(), descriptor)
    # The old objects remember whether their files could seek.
    sys.stdout, sys.stderr = (os.fdopen(own, "w", buffering=1, closefd=False) for own in (1, 2))
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.argv, tempfile.tempdir = ["iblds", *args], None
    main()
