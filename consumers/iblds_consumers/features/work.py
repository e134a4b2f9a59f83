"""Lets the stage wait for the brokers without blocking the relay's polling loop."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import Executor
from typing import Any, TypeAlias, TypeVar

from iblds.kafka.retries import Attempt

T = TypeVar("T")
Work: TypeAlias = Generator[bool, None, T]
"""Yields whenever it has done a small piece (True), or has to wait (False)."""

_RETRY_SECONDS = 1


def request(background: Executor, function: Callable[..., T], *arguments: Any) -> Work[T]:
    """Makes a request of the brokers on another thread, until it succeeds."""
    while True:
        result = background.submit(function, *arguments)
        while not result.done():
            yield False
        with Attempt("the feature stage is held up"):
            return result.result()
        retry_at = time.monotonic() + _RETRY_SECONDS
        while time.monotonic() < retry_at:
            yield False
