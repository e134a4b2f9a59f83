"""Stores the hashes of ids beyond the audit trail, to tell an expired id from an unknown one."""

from collections.abc import Iterator

import numpy as np

from iblds.storage.formats import Format
from iblds_consumers.relay.join.index import Integers

PAST_IDS_FORMAT = Format("list of past ids", b"pids", bytes)
_IDS_PER_RECORD = 60_000


def encode_past_ids(keys: Integers) -> Iterator[bytes]:
    for start in range(0, len(keys), _IDS_PER_RECORD):
        part = keys[start : start + _IDS_PER_RECORD]
        yield PAST_IDS_FORMAT.serialize(part.astype("<i8").tobytes())


def has_past_id(value: bytes, key: int) -> bool:
    return bool((np.frombuffer(PAST_IDS_FORMAT.deserialize(value), "<i8") == key).any())
