"""Runs `iblds evaluate` on an event stream, and measures what the command costs."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import ROOT
from benchmarks.event_streams import EventStream
from harness.processes import IBLDS
from iblds.learners.preparation import warm_up


class Cost(NamedTuple):
    cpu_seconds: float
    """The whole command's, from start-up to the report."""
    learner_seconds: float
    peak_megabytes: float


def run_backtest(stream: EventStream, source: Path, predictions: Path, *options: str) -> Cost:
    """Backtests `source` with the stream's options. The learner is compiled beforehand."""
    is_number = stream.kind == "number"
    warm_up("hybrid", "regression" if is_number else "classification", with_spreads=is_number)
    command = [*IBLDS, "evaluate", str(source.resolve()), *stream.arguments, "--json"]
    command += ["--predictions", str(predictions), *options]
    completed = subprocess.run(
        [sys.executable, "-m", "benchmarks.resource_usage", *command],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if completed.returncode:
        raise RuntimeError(f"the backtest of {stream.name} failed: {completed.stderr}")
    report, usage = completed.stdout.splitlines()
    cpu_seconds, peak_megabytes = map(float, usage.split())
    return Cost(cpu_seconds, json.loads(report)["learner_seconds"], peak_megabytes)
