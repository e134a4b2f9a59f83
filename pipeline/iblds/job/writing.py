"""Writes the proposal of schema inference as a job file, with its reasons in comments."""

import json
import textwrap
from collections.abc import Iterator, Sequence

from iblds.errors import listed, printable
from iblds.job.inference.proposal import Guess, Proposal, Sample
from iblds.notes import in_full

# These go at the top, for every stage: the learner maps direct queries as the relay maps events.
_SHARED = (
    "bootstrap_servers",
    "kafka_config",
    "schema_registry",
    "prefix",
    "examples_topic",
    "queries_topic",
)
_SHARED_FIELDS = (
    *("time", "date_format", "numeric", "categorical", "text", "ignore", "missing", "weight"),
    *("classes", "positive", "threshold", "budget", "value", "cost", "blocking", "explore"),
    "horizon",
)
_OF_RELAY = (
    *("events_topic", "labels_topic", "id", "label_id", "label_time"),
    *("label", "label_on_arrival", "default_label", "after", "stream", "stream_field"),
    *("entities", "lookup"),
)
_WIDTH = 98


def job_file(proposal: Proposal, samples: Sequence[Sample]) -> str:
    lines = []
    for sample in samples:
        formats = " and ".join(sorted(sample.formats)) or "empty"
        count = len(sample.records) + len(sample.updates)
        lines += _comment(f"{sample.name}: {formats}; {count:,} records were sampled.")
    lines += ["", *_options(proposal, _SHARED), ""]
    for kind, names in sorted(proposal.kinds.items()):
        lines += _comment(f"{kind.capitalize()}: {listed(names, 40)}")
    for name, reason in proposal.left_out.items():
        lines += _comment(f"Left out: {name}: {in_full(reason)}")
    # With a horizon the label is a feature too, which both must call by one name.
    shared = (*_SHARED_FIELDS, "label") if proposal.value("horizon") else _SHARED_FIELDS
    lines += _options(proposal, shared)
    lines += [
        "",
        "[relay]",
        *_options(proposal, [name for name in _OF_RELAY if name not in shared]),
    ]
    lines += ["", "[learn]", *_options(proposal, ["learner", "task", "interval", "quantiles"])]
    return "\n".join(lines) + "\n"


def _options(proposal: Proposal, names: Sequence[str]) -> Iterator[str]:
    for name in names:
        if name in proposal.options:
            yield _line(name, proposal.options[name])


def _line(name: str, guess: Guess) -> str:
    line = f'# {name} = ""' if guess.value is None else f"{name} = {_toml(guess.value)}"
    remark = printable("CHECK: " * (not guess.is_sure) + in_full(guess.reason))
    return f"{line}  # {remark}" if remark else line


def _toml(value: object) -> str:
    """JSON's texts, numbers, booleans and lists are valid TOML, but for one control character."""
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", r"\u007f")


def _comment(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH, initial_indent="# ", subsequent_indent="#   ")
