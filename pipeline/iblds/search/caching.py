"""Caches compiled kernels on disk. A full, damaged or read-only cache only costs time."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import config
from numba.core.caching import FunctionCache, NullCache

from iblds.settings import cache_folder

KERNEL_FOLDERS = ("search", "learners/kernels", "learners/hybrid", "learners/hybrid/text")
# No other kernel calls those of these packages, so they are cached apart, with what they call.
SEPARATE_FOLDERS = {
    "iblds.entities": ("search", "entities"),
    "iblds.learners.hybrid.memory": (*KERNEL_FOLDERS, "learners/hybrid/memory"),
    "iblds.learners.hybrid.spread": (
        *KERNEL_FOLDERS,
        *("learners/hybrid/memory", "learners/hybrid/spread"),
    ),
}


class _BestEffortCache(FunctionCache):
    """A numba cache that treats a failed load as a miss and ignores a failed save."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                # Reset the index file, which would otherwise make saving fail too.
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def kernel_cache(function: Callable[..., Any]) -> object:
    """Returns the disk cache for a kernel, or a null cache if our folder cannot be written."""
    settings: Any = config
    package = function.__module__.rpartition(".")[0]
    folder = _kernel_folder(SEPARATE_FOLDERS.get(package, KERNEL_FOLDERS))
    previous, settings.CACHE_DIR = settings.CACHE_DIR, str(folder)
    try:
        function_cache = _BestEffortCache(function)
    except RuntimeError:  # no folder can be written
        return NullCache()
    finally:
        settings.CACHE_DIR = previous
    # numba would fall back on __pycache__, where an edit in a callee's file goes unnoticed.
    return function_cache if Path(function_cache.cache_path).is_relative_to(folder) else NullCache()


@cache
def _kernel_folder(folders: tuple[str, ...]) -> Path:
    """Returns the cache folder, which is named after a hash of the sources in these folders.

    numba itself notices an edit only in a kernel's own file, and not in the files of its callees.
    """
    package = Path(__file__).parent.parent
    sources = [path for folder in folders for path in package.glob(f"{folder}/*.py")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources)))
    return cache_folder() / "kernels" / digest.hexdigest()[:16]
