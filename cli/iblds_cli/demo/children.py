"""Child processes that do not outlive the demo, however it ends."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Self

from iblds.errors import IbldsError
from iblds_cli.running import LIFELINE_VARIABLE

_STOP_SECONDS = 10
# Other IBLDS_ variables would set options of the children behind the demo's back.
_INHERITED = ("IBLDS_KAFKA_", "IBLDS_CACHE_DIR", "IBLDS_DATA_DIR", "IBLDS_STATE_KEY")


class Children:
    def __init__(self, variables: Mapping[str, str]) -> None:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("IBLDS_") or name.startswith(_INHERITED)
        }
        self._environment = {**inherited, **variables, LIFELINE_VARIABLE: "1"}
        self._running: dict[str, tuple[subprocess.Popen[bytes], IO[bytes]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop(list(self._running))

    def start(self, name: str, *arguments: object) -> None:
        output = tempfile.TemporaryFile()  # noqa: SIM115 (closed in stop)
        process = subprocess.Popen(
            [sys.executable, "-m", "iblds_cli", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=self._environment,
            start_new_session=True,  # Ctrl-C reaches the demo alone, which then stops them in order
        )
        self._running[name] = process, output

    def check(self) -> None:
        for name, (process, output) in self._running.items():
            if (status := process.poll()) is not None:
                output.seek(0)
                last_line = b"".join(output.read().splitlines()[-1:]).decode(errors="replace")
                cause = (
                    f"it got signal {-status}" if status < 0 else last_line.removeprefix("iblds: ")
                )
                raise IbldsError(f"the {name} stopped: {cause or f'status {status}'}")

    def stop(self, names: list[str]) -> None:
        stopping = [self._running.pop(name) for name in names]
        for process, _ in stopping:
            process.terminate()
        for process, output in stopping:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            process.kill()
            process.communicate()
            output.close()
