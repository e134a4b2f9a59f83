"""Start-up and shutdown steps that commands share: connecting, compiling and handling signals."""

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from iblds.kafka.settings import KafkaSettings
from iblds_cli.logs import LogSettings, configure_logs
from iblds_cli.output import print_note

if TYPE_CHECKING:
    from iblds.core.model import TaskKind
    from iblds.kafka.cluster import Cluster

# `run` and `demo` set this for their children. A child's standard input closes when its parent
# exits, even if the parent is killed.
STOP_WITH_STDIN_VARIABLE = "IBLDS_STOP_WITH_STDIN"


def connect(kafka: KafkaSettings, logs: LogSettings | None = None) -> "Cluster":
    """Sets up logging and returns the Kafka cluster of these settings."""
    from iblds.kafka.cluster import Cluster

    configure_logs(logs)
    return Cluster(kafka)


def prepare_learners(
    specs: Iterable[str], task: "TaskKind" = "classification", *, with_spreads: bool = False
) -> None:
    """Imports and compiles the learners now, so that this delays no timer or consumer group."""
    from iblds.learners.preparation import warm_up
    from iblds.learners.registry import parse_spec

    with compilation_notice():
        for spec in specs:
            if ":" in parse_spec(spec)[0]:
                make_working_folder_importable()
            warm_up(spec, task, with_spreads=with_spreads)


def make_working_folder_importable() -> None:
    """Lets a learner's `package.module:factory` be a file of the user's."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # last, so that it shadows no package


@contextmanager
def compilation_notice() -> Iterator[None]:
    """Tells the user if the block has to compile code, and makes Ctrl-C exit immediately."""
    from iblds.search.compiling import announcing_compilation

    # A KeyboardInterrupt inside the compiler's callbacks is printed, and then ignored.
    previous_handler = signal.signal(signal.SIGINT, _exit_immediately)
    try:
        with announcing_compilation(
            lambda: print_note("Compiling the learner. This happens once and takes up to a minute.")
        ):
            yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _exit_immediately(number: int, frame: object) -> None:
    print_note("Aborted!")
    os._exit(1)


def stop_on_signals() -> threading.Event:
    """Returns an event that SIGTERM, SIGHUP or Ctrl-C sets. A second Ctrl-C ends the process."""
    stop = threading.Event()

    def request_stop(number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Another thread sets the event, because the interrupted code may hold the event's lock.
        threading.Thread(target=stop.set).start()

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and (
            name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
        ):
            signal.signal(getattr(signal, name), request_stop)
    return stop


def end_with_parent() -> None:
    """In a child of `run` or `demo`, makes this process exit as soon as its parent does."""

    def wait_for_end_of_input() -> None:
        while os.read(0, 1):
            pass
        os._exit(1)

    if os.environ.get(STOP_WITH_STDIN_VARIABLE):
        threading.Thread(target=wait_for_end_of_input, daemon=True).start()
