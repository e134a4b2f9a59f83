"""What harness/freeze.py recorded from each release. The files are never rewritten."""

import gzip
import json
from base64 import b64decode
from pathlib import Path

FOLDER = Path(__file__).parent
_TASKS = {"learners": "classification", "numbers": "regression"}


def _read(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def _learners():
    for name, task in _TASKS.items():
        for path in sorted(FOLDER.glob(f"v*/{name}.json.gz")):
            stream, learners = _read(path).values()
            for spec, own in learners.items():
                own |= {part: b64decode(own[part]) for part in ("model", "pickle")}
                own |= {"stream": stream, "spec": spec, "task": task}
                yield f"{path.parent.name}/{name}/{spec}", own


def _checkpoints():
    for path in sorted(FOLDER.glob("v*/checkpoint.json.gz")):
        own = _read(path) | {"stream": _read(path.with_name("learners.json.gz"))["stream"]}
        own["topics"] = {
            topic: [(at, b64decode(key), value and b64decode(value)) for at, key, value in records]
            for topic, records in own["topics"].items()
        }
        yield path.parent.name, own


LEARNERS, CHECKPOINTS = dict(_learners()), dict(_checkpoints())
