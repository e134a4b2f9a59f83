"""Maps each table cell and each figure of the papers to the trials that reproduce it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from iblds.papers import published
from iblds.papers.published import Published
from iblds.papers.trials import STOCKS, Trial

# The first paper repeats some experiments with the drift this many times as fast.
_FAST_DRIFT_SPEED = 40
STRATEGIES = ("all", "every", "window")
SECOND_TABLES = dict(
    zip(STRATEGIES, (published.SECOND_2, published.SECOND_3, published.SECOND_4), strict=True)
)
SECOND_SETS = tuple(dict.fromkeys(name for name, _ in published.SECOND_2))
_K5_SUFFIX = " k=5"

# For each kind of trial, the default number of runs and the number that the papers used. The stock
# trials are not listed, because prices come in only one order and need only one run.
_RUNS = {
    "rates": (5, 200),
    "curves": (3, 200),
    "timing": (1, 200),
    "hidden context": (10, 200),
    "self-training": (10, 100),
}


class Cell(NamedTuple):
    """A published table cell, with the trial and the measure that reproduce it."""

    row: str
    column: str
    published: float
    trial: Trial
    measure: str


@dataclass(frozen=True)
class Experiment:
    """A table of a paper, given as `cells`, or a figure, given as the trials of its `curves`."""

    title: str
    note: str = ""
    cells: list[Cell] = field(default_factory=list)
    curves: list[Trial] = field(default_factory=list)

    @property
    def trials(self) -> list[Trial]:
        return list(dict.fromkeys([*(cell.trial for cell in self.cells), *self.curves]))


def default_runs(trial: Trial, *, full: bool) -> int:
    """Returns the trial's default number of runs, or with `full` the number in the papers."""
    return _RUNS.get(trial.kind, (1, 1))[full]


def is_random(trial: Trial) -> bool:
    """Tells whether the trial depends on its seed, so that repeated runs are worthwhile."""
    return trial.kind in _RUNS


def spec_of(method: str) -> str:
    """Returns the learner spec for a method name of the first paper, such as "Win400".

    The window methods get k = 1 unless the name ends in " k=5", since 1-NN fits the paper's tables.
    """
    name, k = method.removesuffix(_K5_SUFFIX), 5 if method.endswith(_K5_SUFFIX) else 1
    family, number = name[:3], name[3:]
    return {
        "IBL": "iblds" if name == "IBL-DS" else "knn",
        "LWF": f"lwf:beta=0.{number}",
        "Win": f"window:size={number},k={k}",
        "TWF": f"twf:decay=0.{number},k={k}",
    }[family]


def self_training_trial(name: str, strategy: str) -> Trial:
    return Trial("self-training", name, strategy=strategy)


def _cells(table: Published, trial_for: Callable[[str, str], tuple[Trial, str]]) -> list[Cell]:
    return [
        Cell(row, column, value, *trial_for(row, column)) for (row, column), value in table.items()
    ]


def _with_k5_variants(table: Published) -> Published:
    """Adds a second copy of the window methods, with the k = 5 that the paper states."""

    def renamed(name: str) -> str:
        return name + _K5_SUFFIX if name.startswith(("Win", "TWF")) else name

    return table | {(renamed(row), renamed(column)): v for (row, column), v in table.items()}


def _rates(title: str, table: Published, measure: str, speed: int = 1) -> Experiment:
    def trial_for(stream: str, method: str) -> tuple[Trial, str]:
        return Trial("rates", stream, spec_of(method), speed), measure

    return Experiment(title, _K_NOTE, _cells(_with_k5_variants(table), trial_for))


def _fifteen_dimensions(drift: str, method: str) -> tuple[Trial, str]:
    speed = _FAST_DRIFT_SPEED if drift == "faster" else 1
    return Trial("rates", "means15", spec_of(method), speed), "absolute"


def _times(title: str, table: Published, measure: str) -> Experiment:
    cells = _cells(
        table, lambda stream, method: (Trial("timing", stream, spec_of(method)), measure)
    )
    return Experiment(
        title, "Ours are CPU seconds on this machine. The paper timed Java in 2007.", cells
    )


def _variations(title: str, table: Published) -> Experiment:
    def trial_for(stream: str, change: str) -> tuple[Trial, str]:
        spec = "iblds" if change == "default" else f"iblds:{change}"
        return Trial("rates", stream, spec), "absolute"

    return Experiment(title, "Our default shift_threshold is 0.3.", _cells(table, trial_for))


def _strategy(title: str, strategy: str) -> Experiment:
    def trial_for(name: str, column: str) -> tuple[Trial, str]:
        return self_training_trial(name, strategy), column

    note = "Test error before and after adding the unlabelled objects, which 1-NN labels."
    return Experiment(title, note, _cells(SECOND_TABLES[strategy], trial_for))


def _figure(title: str, stream: str, *methods: str) -> Experiment:
    return Experiment(title, curves=[Trial("curves", stream, spec_of(m)) for m in methods])


_K_NOTE = "Win and TWF are run with k = 1, which fits the published values, and with k = 5."
_STOCKS_NOTE = f"Uses substitute prices ({STOCKS}): the paper's, for 1990 to 2006, were not found."

EXPERIMENTS = {
    "table2": _rates("Absolute classification rates", published.FIRST_2, "absolute"),
    "table3": _rates("Streaming classification rates", published.FIRST_3, "streaming"),
    "table4": _rates(
        "Absolute rates at 40 times the drift", published.FIRST_4, "absolute", _FAST_DRIFT_SPEED
    ),
    "table5": Experiment(
        "Absolute rates on MEANS in 15 dimensions",
        _K_NOTE,
        _cells(_with_k5_variants(published.FIRST_5), _fifteen_dimensions),
    ),
    "table6": _times("Seconds for 1,000 updates", published.FIRST_6, "update"),
    "table7": _times("Seconds for 1,000 classifications", published.FIRST_7, "classify"),
    "table9": _variations("Absolute rates with other neighbourhoods", published.FIRST_9),
    "table10": _variations("Absolute rates with other shift tests", published.FIRST_10),
    "table12": Experiment(
        "Streaming rates on UCI data with a hidden context",
        _K_NOTE,
        _cells(
            _with_k5_variants(published.FIRST_12),
            lambda method, name: (Trial("hidden context", name, spec_of(method)), "streaming"),
        ),
    ),
    "table13": Experiment(
        "Classes of the stock task",
        _STOCKS_NOTE,
        _cells(published.FIRST_13, lambda _, move: (Trial("stock classes", STOCKS), move)),
    ),
    "table14": Experiment(
        "Streaming rates on the stock task",
        _STOCKS_NOTE,
        _cells(
            _with_k5_variants(published.FIRST_14),
            lambda _, method: (Trial("stocks", STOCKS, spec_of(method)), "streaming"),
        ),
    ),
    "figure2": _figure("DISTRIB: absolute rate", "distrib", "IBL-DS", "LWF02", "Win400"),
    "figure3": _figure("SINE2: absolute rate and size of the case base", "sine2", "IBL-DS"),
    "figure4": _figure("MEANS2: absolute rate and size of the case base", "means2", "IBL-DS"),
    "second-table2": _strategy("Self-training: All", "all"),
    "second-table3": _strategy("Self-training: Every 5 objects", "every"),
    "second-table4": _strategy("Self-training: Window of fixed size", "window"),
    "second-curves": Experiment(
        "Self-training: error as unlabelled objects arrive",
        curves=[
            self_training_trial(name, strategy) for name in SECOND_SETS for strategy in STRATEGIES
        ],
    ),
}
