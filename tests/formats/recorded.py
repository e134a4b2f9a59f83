"""What harness/freeze.py recorded from each release. The files are never rewritten."""

import gzip
import json
from base64 import b64decode
from pathlib import Path

V1 = Path(__file__).parent / "v1"


def _read(name):
    return json.loads(gzip.decompress((V1 / f"{name}.json.gz").read_bytes()))


STREAM, LEARNERS = _read("learners").values()
for _own in LEARNERS.values():
    _own["model"], _own["pickle"] = b64decode(_own["model"]), b64decode(_own["pickle"])

CHECKPOINT = _read("checkpoint")
TOPICS = {
    topic: [(at, b64decode(key), value and b64decode(value)) for at, key, value in records]
    for topic, records in CHECKPOINT["topics"].items()
}
