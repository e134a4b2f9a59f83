"""The one way in which code here is compiled.

No `fastmath` and no threads: recovery replays examples, and must arrive at the same bits.
Kernels allocate nothing, so they run without numba's reference counting (`_nrt`), which
would otherwise cost more than the search itself each time a tuple of arrays is passed on.
"""

import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import config, event
from numba.extending import register_jitable

from iblds.settings import cache_folder

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: F) -> F:
    """Marks a function that is called from compiled code only."""
    return register_jitable(forceinline=False, **_OPTIONS)(function)


def inlined(function: F) -> F:
    """Like `compiled`, for a small function in an inner loop."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def merged(function: F) -> F:
    """Compiles a function as part of its caller.

    Only then can it return a slice. It also shortens compilation for a thin function above large
    ones, since numba optimises all callees anew at each level.
    """
    return cast(F, numba.njit(inline="always")(function))


def kernel(function: F) -> F:
    """Marks a way in from Python. It is compiled on first use, and then cached on disk.

    Every call must pass the types of the first, with contiguous arrays. They are not checked
    again, since that takes several times as long as learning an example.
    """
    folder = _kernel_folder()
    settings: Any = config
    previous, settings.CACHE_DIR = settings.CACHE_DIR, str(folder or "")
    try:
        dispatcher = numba.njit(cache=folder is not None, nogil=True, **_OPTIONS)(function)
    finally:
        settings.CACHE_DIR = previous
    entry_point = None

    def call(*arguments: object) -> Any:
        nonlocal entry_point
        if entry_point is None:
            entry_point = dispatcher.compile(tuple(map(numba.typeof, arguments)))
        return entry_point(*arguments)

    return cast(F, call)


@contextmanager
def announcing_compilation(announce: Callable[[], None]) -> Iterator[None]:
    """Calls `announce` once if anything inside the block has to be compiled."""
    once = cache(announce)

    class Listener(event.Listener):
        def on_start(self, event: object) -> None:
            once()

        def on_end(self, event: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


@cache
def _kernel_folder() -> Path | None:
    """Named after all kernel sources, since numba does not notice an edit in a callee's file."""
    package = Path(__file__).parent.parent
    sources = [*package.glob("search/*.py"), *package.glob("learners/kernels/*.py")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources)))
    folder = cache_folder() / "kernels" / digest.hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder
