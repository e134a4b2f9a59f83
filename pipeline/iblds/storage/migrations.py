"""For each stored format, the steps from version 1 to today's. Their count sets its version.

A step takes and gives plain values. It imports no class of today's code, which may change.
"""

from collections.abc import Callable
from typing import Any

from iblds.storage import version1

MIGRATIONS: dict[bytes, list[Callable[[Any], Any]]] = {
    b"modl": [version1.model],
    b"lstr": [dict],  # version 2 adds fields, all of which may be left out
    b"mstr": [version1.metrics_stream],
    b"snap": [list],  # version 2 adds the time and the lineage
    b"jour": [],
    b"mani": [version1.manifest],
    b"lpos": [],
    b"pend": [],
    b"rsrc": [],
    b"rjoi": [],
    b"cmnd": [],
    b"piec": [],
    b"lcrd": [],
    b"lchp": [],
    b"lcpy": [],
    b"rera": [],
}
