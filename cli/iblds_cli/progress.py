"""Shows the progress of a long run on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from iblds_cli.output import print_note

_REDRAW_SECONDS, _SECONDS_BETWEEN_LINES = 0.1, 15

_OnProgress = Callable[[str, int, int | None], None]


@contextmanager
def progress_display() -> Iterator[_OnProgress]:
    """Yields a function to call with what is counted, how many are done, and the total or None.

    A terminal gets a bar. A log gets a line now and then, so a short run writes none.
    """
    if not sys.stderr.isatty():
        yield _at_most_every(_SECONDS_BETWEEN_LINES, _print_line)
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = [*Progress.get_default_columns(), MofNCompleteColumn()]
    # We redraw the bar ourselves, because a refresh thread would add to a learner's CPU time.
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:

        def draw(what: str, done: int, total: int | None) -> None:
            for task in bar.tasks:
                if task.description != what:
                    bar.remove_task(task.id)
            task_id = bar.task_ids[0] if bar.tasks else bar.add_task(what, total=total)
            bar.update(task_id, completed=done, refresh=True)

        yield _at_most_every(_REDRAW_SECONDS, draw)


def _print_line(what: str, done: int, total: int | None) -> None:
    print_note(f"{done:,} of {total:,} {what}" if total else f"{done:,} {what}")


def _at_most_every(seconds: float, show: _OnProgress) -> _OnProgress:
    last_shown = time.monotonic()

    def report(what: str, done: int, total: int | None) -> None:
        nonlocal last_shown
        if time.monotonic() - last_shown > seconds:
            show(what, done, total)
            last_shown = time.monotonic()

    return report
