"""Lists the migration steps of each stored format, from version 1 to the current version.

A format's version is its number of steps plus one. A step takes and returns plain values, and
imports no current class, because classes may change.
"""

from collections.abc import Callable
from typing import Any

from iblds.storage import version1, version3

MIGRATIONS: dict[bytes, list[Callable[[Any], Any]]] = {
    b"modl": [version1.model, dict, version3.model],  # version 3 adds the optional job
    b"lstr": [dict, dict],  # versions 2 and 3 add fields, all of which are optional
    b"mstr": [version1.metrics_stream],
    b"snap": [list],  # version 2 adds the time and the lineage
    b"jour": [list],  # version 2 may hold provisional examples
    b"mani": [version1.manifest],
    b"lpos": [],
    b"pend": [],
    b"rsrc": [dict],  # version 2 adds fields, all of which are optional
    b"rjoi": [dict],  # the same
    b"cmnd": [dict],  # version 2 adds the id of an erasure's secret
    b"piec": [],
    b"lcrd": [lambda registration: [*registration, True]],  # version 2 adds `predates_blocking`
    b"lbud": [],
    b"lclm": [],
    b"lchp": [],
    b"lcpy": [list],  # version 2 adds the offsets of forwarded records
    b"lrst": [],
    b"rera": [list],  # the same as for commands, and optional offsets
    b"lsec": [],
    b"racc": [],
    b"ljob": [],
    b"lset": [],
    b"laud": [],
    b"pids": [],
    b"enti": [],
    b"esta": [],
    b"ecmd": [],
}
