"""Runs trials in parallel, and journals each result so that an interrupted run can resume."""

import hashlib
import json
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import iblds
from iblds.papers.trials import DataOptions, Measures, Trial, check_available, run_trial
from iblds.sources.datasets import MissingDataError

Run = tuple[Trial, int]
"""A trial and a seed."""


@dataclass
class Results:
    """The measures from all trials of a paper's experiments, and the missing data sets."""

    measures: dict[Trial, list[Measures]]
    """For each trial, the measures of every run, in order of seed."""
    missing: dict[str, str]
    """For each data set that is unavailable, the reason."""


def run_trials(
    run_counts: dict[Trial, int],
    data: DataOptions,
    folder: Path,
    *,
    workers: int,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Results:
    """Runs each trial the given number of times, skipping the runs already in the journal."""
    missing = _missing_sources(list(run_counts), data)
    runs = [
        (t, seed)
        for t, count in run_counts.items()
        if t.source not in missing
        for seed in range(count)
    ]
    journal = folder / f"journal-{_code_digest()}.jsonl"
    done = _read_journal(journal)
    pending = [run for run in runs if run not in done]
    finished = len(runs) - len(pending)
    on_progress(finished, len(runs))
    with journal.open("a") as file:
        for run, measures in _in_parallel(pending, data, workers):
            done[run] = measures
            # Each entry starts with its line break, so a truncated entry cannot corrupt the next.
            print("\n" + json.dumps([*run, measures]), end="", file=file, flush=True)
            finished += 1
            on_progress(finished, len(runs))
    results = Results({}, missing)
    for trial, seed in runs:
        results.measures.setdefault(trial, []).append(done[trial, seed])
    return results


def _missing_sources(trials: list[Trial], data: DataOptions) -> dict[str, str]:
    missing = {}
    for source, trial in {trial.source: trial for trial in trials}.items():
        try:
            check_available(trial, data)
        except MissingDataError as error:
            missing[source] = str(error)
    return missing


def _in_parallel(
    runs: list[Run], data: DataOptions, workers: int
) -> Iterator[tuple[Run, Measures]]:
    def source_of(run: Run) -> tuple[int, str, str, int]:
        """Groups the runs that use the same examples, so that one process generates them once."""
        trial, seed = run
        return seed, trial.kind, trial.source, trial.speed

    groups = [list(group) for _, group in groupby(sorted(runs, key=source_of), source_of)]
    pool = ProcessPoolExecutor(
        workers,
        multiprocessing.get_context("spawn"),
        signal.signal,
        (signal.SIGINT, signal.SIG_IGN),
    )
    try:
        for future in as_completed([pool.submit(_run_group, group, data) for group in groups]):
            yield from future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _run_group(runs: list[Run], data: DataOptions) -> list[tuple[Run, Measures]]:
    return [(run, run_trial(*run, data)) for run in runs]


def _read_journal(path: Path) -> dict[Run, Measures]:
    done = {}
    for line in path.read_text().splitlines() if path.exists() else []:
        try:
            trial, seed, measures = json.loads(line)
        except ValueError:
            continue
        done[Trial(*trial), seed] = measures
    return done


def _code_digest() -> str:
    """Hashes the package's source, so that a journal is never reused by different code."""
    package = Path(iblds.__file__).parent
    sources = sorted(package.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
