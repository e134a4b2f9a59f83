"""The checks that every learner passes, for users to run on their own."""

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from iblds.core.model import TaskKind
from iblds.core.values import Features, Target
from iblds.errors import ContractError, IbldsError
from iblds.learners.facade import Learner
from iblds.learners.plugins.learner import PluginLearner
from iblds.learners.preparation import check_models_are_separate
from iblds.learners.registry import Factory, build_learner, create_learner, load_learner

Pairs = list[tuple[Features, Any]]
New = Callable[[], Learner]


def check_model(
    factory: Factory | str,
    examples: Iterable[tuple[Features, Target]] | None = None,
    *,
    task: TaskKind = "classification",
) -> None:
    """Raises `ContractError` with each promise that the factory's models break.

    `examples` are pairs of x and y. By default they are numbers that go missing and come late,
    with the labels 0 and 1 or a numeric target.
    """

    def new() -> Learner:
        if isinstance(factory, str):
            return create_learner(factory, task=task)
        return build_learner(getattr(factory, "__name__", "the factory"), factory, {}, task, None)

    pairs: Pairs = list(_usual_examples(task) if examples is None else examples)
    failures = []
    for promise, holds in _PROMISES.items():
        try:
            if not holds(new, pairs):
                failures.append(promise)
        except IbldsError as error:
            failures.append(f"{promise}: {error}")
        if failures and promise in _BASIC:
            break  # the others would fail for the same reason
    if failures:
        raise ContractError("the model breaks these promises: " + "; ".join(failures))


def _is_new_each_time(new: New, pairs: Pairs) -> bool:
    check_models_are_separate(new(), new())
    return True


def _takes_every_example(new: New, pairs: Pairs) -> bool:
    learner = new()
    learner.test_then_train(*zip(*pairs, strict=True))
    return learner.predict_one(pairs[-1][0]) is not None


def _repeats_itself(new: New, pairs: Pairs) -> bool:
    return _answers(new(), pairs) == _answers(new(), pairs)


def _learns(new: New, pairs: Pairs) -> bool:
    """Says nothing of how well: that is for `iblds evaluate`."""
    untaught, taught = new(), new()
    taught.test_then_train(*zip(*pairs, strict=True))
    return any(
        (untaught.predict_one(x), untaught.predict_proba_one(x).get(y, 0))
        != (taught.predict_one(x), taught.predict_proba_one(x).get(y, 0))
        for x, y in pairs
    )


def _is_unchanged_by_queries(new: New, pairs: Pairs) -> bool:
    asked, half = new(), len(pairs) // 2
    for (x, y), (other, _) in zip(pairs[:half], reversed(pairs), strict=False):
        asked.predict_one(other), asked.predict_proba_one(x), asked.explain_one(x)
        asked.learn_one(x, y)
    return _answers(asked, pairs[half:]) == _answers(new(), pairs)[half:]


def _goes_on_after_saving(new: New, pairs: Pairs) -> bool:
    learner, found, third = new(), [], len(pairs) // 3 + 1
    for start in range(0, len(pairs), third):
        if isinstance(learner, PluginLearner):
            learner.reload_model()  # needs no key, since the state never leaves this process
        else:
            learner = load_learner(learner.to_bytes())
        found += _answers(learner, pairs[start : start + third])
    return found == _answers(new(), pairs)


def _answers(learner: Learner, pairs: Pairs) -> list[object]:
    answers: list[object] = []
    for x, y in pairs:
        answers.append((learner.predict_one(x), learner.predict_proba_one(x)))
        learner.learn_one(x, y)
    return answers


def _usual_examples(task: TaskKind) -> Iterator[tuple[Features, Target]]:
    rng = random.Random(0)
    for step in range(240):
        x = {"a": rng.random(), "b": rng.random()} | ({"late": rng.random()} if step > 100 else {})
        target = 2 * x["a"] + rng.gauss(0, 0.1)
        if step % 17 == 16:
            del x["b"]
        yield x, target if task == "regression" else int(target > 1)


_BASIC = {
    "each call makes a new model": _is_new_each_time,
    "it takes every example, and then answers": _takes_every_example,
    "the same examples give the same answers (does it have a seed?)": _repeats_itself,
}
_PROMISES = _BASIC | {
    "its answers depend on what it has learned": _learns,
    "a query changes no later answer": _is_unchanged_by_queries,
    "a saved model goes on as if it never stopped": _goes_on_after_saving,
}
