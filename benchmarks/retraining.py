"""What users do today: refit LightGBM now and then, or run Vowpal Wabbit.

Each gives its answers, by row and class or as one column of numbers, and its CPU seconds.
"""

from time import process_time
from typing import Any, NamedTuple

import numpy as np

from iblds.core.events import Example
from iblds.search.arrays import Doubles

REFIT_ROWS, REFIT_EVERY = 20_000, 1_000


class Rows(NamedTuple):
    examples: list[Example]
    targets: Doubles
    """Numbers, or the codes of classes."""
    classes: int
    """0 for numbers."""

    @classmethod
    def of(cls, examples: list[Example], *, are_numbers: bool = False) -> "Rows":
        if are_numbers:
            return cls(examples, np.array([example.y for example in examples], float), 0)
        codes: dict[object, int] = {}
        targets = [codes.setdefault(example.y, len(codes)) for example in examples]
        return cls(examples, np.array(targets, float), len(codes))

    def blank_answers(self) -> Doubles:
        return np.full((len(self.examples), max(self.classes, 1)), np.nan)


class Result(NamedTuple):
    answers: Doubles
    """NaN where the learner had no answer yet."""
    seconds: float


def lightgbm(rows: Rows, delay: int) -> Result:
    """Default settings and 100 rounds. It answers many rows in one call, which favours it."""
    import lightgbm

    matrix, categorical = as_matrix(rows.examples)
    objective = {0: "regression", 2: "binary"}.get(rows.classes, "multiclass")
    settings: dict[str, Any] = {"objective": objective, "num_threads": 1, "verbose": -1}
    settings |= {"num_class": rows.classes} if rows.classes > 2 else {}
    answers, known, start = rows.blank_answers(), 25, process_time()
    while known + delay < len(matrix):
        past, step = slice(max(known - REFIT_ROWS, 0), known), min(known, REFIT_EVERY)
        data = lightgbm.Dataset(matrix[past], rows.targets[past], categorical_feature=categorical)
        ahead = slice(known + delay, known + delay + step)
        found = np.asarray(
            lightgbm.train(settings, data, 100).predict(matrix[ahead], num_threads=1)
        )
        answers[ahead] = (
            np.c_[1 - found, found] if rows.classes == 2 else found.reshape(len(found), -1)
        )
        known += step
    return Result(answers, process_time() - start)


def vowpal_wabbit(rows: Rows, delay: int) -> Result:
    """`--coin -b 22`, from Python. Writing its lines of text lies outside the timer."""
    from vowpalwabbit import Workspace

    options = {0: "", 2: "--loss_function logistic --link logistic"}.get(
        rows.classes, f"--oaa {rows.classes} --probabilities --loss_function logistic"
    )
    model = Workspace(f"--coin -b 22 --quiet {options}")
    lines = [f"| {' '.join(map(_as_token, example.x.items()))}" for example in rows.examples]
    labels = 2 * rows.targets - 1 if rows.classes == 2 else rows.targets + (rows.classes > 2)
    lessons = [f"{label:.10g} {line}" for label, line in zip(labels, lines, strict=True)]
    said, start = [], process_time()
    for at, line in enumerate(lines):
        said.append(model.predict(line))
        if at >= delay:
            model.learn(lessons[at - delay])
    seconds, found = process_time() - start, np.array(said).reshape(len(lines), -1)
    answers = np.c_[1 - found, found] if rows.classes == 2 else found
    answers[: delay + 1] = np.nan
    return Result(answers, seconds)


def no_change(rows: Rows, delay: int) -> Result:
    answers, earlier = rows.blank_answers(), rows.targets[: -delay - 1]
    answers[delay + 1 :] = (
        np.eye(rows.classes)[earlier.astype(int)] if rows.classes else earlier[:, None]
    )
    return Result(answers, 0)


def as_matrix(examples: list[Example]) -> tuple[Doubles, list[int]]:
    names = list(dict.fromkeys(name for example in examples for name in example.x))
    matrix, categorical = np.empty((len(examples), len(names))), []
    for column, name in enumerate(names):
        values = [example.x.get(name) for example in examples]
        if any(isinstance(value, str) for value in values):
            codes: dict[str, int] = {}
            values = [value and codes.setdefault(value, len(codes)) for value in values]
            categorical.append(column)
        matrix[:, column] = np.array(values, float)
    return matrix, categorical


def _as_token(feature: tuple[str, Any]) -> str:
    name, value = feature
    text = f"{name}={value}" if isinstance(value, str) else name
    token = text.translate({ord(mark): "_" for mark in " :|"})
    return "" if value is None else token if isinstance(value, str) else f"{token}:{value}"
