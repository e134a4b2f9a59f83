"""Each stored format has a recorded file of its present version, so no change goes unnoticed."""

import lzma
import re

from iblds.storage.migrations import MIGRATIONS
from tests.formats.recorded import CHECKPOINTS, FOLDER

_HEADER = re.compile(rb"iblds([a-z]{4})\x00(.)", re.DOTALL)


def recorded_values():
    for path in FOLDER.glob("v*/*"):
        yield lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    for checkpoint in CHECKPOINTS.values():
        for records in checkpoint["topics"].values():
            yield from (value for _, _, value in records if value)


def test_the_present_version_of_each_format_is_recorded():
    found = {
        (tag, ord(version)) for data in recorded_values() for tag, version in _HEADER.findall(data)
    }
    assert {(tag, 1 + len(steps)) for tag, steps in MIGRATIONS.items()} - found == set()
