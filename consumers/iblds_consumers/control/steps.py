"""Splits slow work into steps, between which a worker's polling loop goes on."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]
"""A generator that does work in steps, for `Scheduler.advance`."""


class Runner(Protocol):
    """Runs slow work. A worker does so on its background thread."""

    def __call__(self, work: Callable[[], T], /) -> T: ...


def run_at_once(work: Callable[[], T]) -> T:
    return work()


def run_steps(steps: Steps[T]) -> T:
    """Runs all steps, outside a worker."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def in_steps(items: Iterator[T], run: Runner) -> Iterator[T]:
    """Yields the items of a slow iterator, and has `run` fetch each."""
    while (item := run(partial(next, items, None))) is not None:
        yield item
