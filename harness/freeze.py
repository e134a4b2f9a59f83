"""Records what a release stores and answers, for the tests in tests/formats.

    RELEASE/bin/python -m harness.freeze FOLDER KAFKA_ADDRESS [FILE ...]

Run it in the repository's root, with the Python of an install of that release and a real Kafka.
It records the named files, or by default all. It never replaces a file that exists. The files of an
earlier release were made by the recorders as they were in that release.
"""

import base64
import gzip
import json
import lzma
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from harness.recordings import backtests, checkpoint, jobs, learners


def main(folder: Path, address: str, names: list[str]) -> None:
    recorders: dict[str, Callable[[], object]] = {
        "learners.json.gz": partial(learners.record_steps, "classification"),
        "numbers.json.gz": partial(learners.record_steps, "regression"),
        "hybrid.msgpack.xz": learners.record_hybrids,
        "backtests.msgpack.xz": backtests.record,
        "checkpoint.json.gz": partial(checkpoint.record, address),
        "job-hybrid.msgpack.xz": partial(jobs.record, address),
    }
    folder.mkdir(exist_ok=True)
    for name in names or recorders:
        path = folder / name
        if path.exists():
            print(f"{path} exists and is kept")
        else:
            path.write_bytes(_encode(name, recorders[name]()))


def _encode(name: str, content: object) -> bytes:
    if name.endswith(".msgpack.xz"):
        return lzma.compress(msgspec.msgpack.encode(content))
    text = json.dumps(content, default=lambda data: base64.b64encode(data).decode())
    return gzip.compress(text.encode(), mtime=0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
