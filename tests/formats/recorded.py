"""Loads what harness/freeze.py recorded from each release. The files are never rewritten."""

import gzip
import json
import lzma
from base64 import b64decode
from pathlib import Path

import msgpack
import pytest

FOLDER = Path(__file__).parent
_TASKS = {"learners": "classification", "numbers": "regression"}


def close_to(expected):
    """Compares with a tolerance, because other machines may round `exp` and `log` differently."""
    return pytest.approx(expected, abs=1e-9)


def _read(path):
    if path.suffix == ".xz":
        return msgpack.unpackb(lzma.decompress(path.read_bytes()))
    return json.loads(gzip.decompress(path.read_bytes()))


def _read_all(pattern):
    paths = sorted(FOLDER.glob(f"v*/{pattern}.msgpack.xz"))
    return {f"{path.parent.name}/{path.name.partition('.')[0]}": _read(path) for path in paths}


def _step_recordings():
    for name, task in _TASKS.items():
        for path in sorted(FOLDER.glob(f"v*/{name}.json.gz")):
            stream, learners = _read(path).values()
            for spec, recorded in learners.items():
                recorded |= {part: b64decode(recorded[part]) for part in ("model", "pickle")}
                recorded |= {"stream": stream, "spec": spec, "task": task}
                yield f"{path.parent.name}/{name}/{spec}", recorded


def _is_hybrid(recorded):
    return recorded["spec"].startswith("hybrid")


def _hybrids():
    for name, by_task in _read_all("hybrid").items():
        for task, recorded in by_task.items():
            yield f"{name}/{task}", recorded
    # These hybrids were saved before release 0.2.0, and learned after each answer. Only the first
    # answer is that of the saved model.
    for name, recorded in _STEP_RECORDINGS.items():
        if _is_hybrid(recorded):
            step = recorded["saved_after"]
            first = {part: recorded[part][step : step + 1] for part in ("predicted", "proba")}
            unlearned = recorded["stream"][step:]
            yield name, recorded | first | {"examples": step, "unlearned": unlearned}


def _checkpoints():
    for path in sorted(FOLDER.glob("v*/checkpoint.json.gz")):
        recorded = _read(path) | {"stream": _read(path.with_name("learners.json.gz"))["stream"]}
        recorded["topics"] = {
            topic: [(at, b64decode(key), value and b64decode(value)) for at, key, value in records]
            for topic, records in recorded["topics"].items()
        }
        yield path.parent.name, recorded


_STEP_RECORDINGS = dict(_step_recordings())
LEARNERS = {name: item for name, item in _STEP_RECORDINGS.items() if not _is_hybrid(item)}
HYBRIDS, CHECKPOINTS = dict(_hybrids()), dict(_checkpoints())
BACKTESTS = {
    f"{name}/{task}": recorded
    for name, by_task in _read_all("backtests").items()
    for task, recorded in by_task.items()
}
JOBS, ONE_STREAM = _read_all("job-*"), _read_all("one-stream")["v2/one-stream"]
