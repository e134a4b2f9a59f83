"""Checks that a model keeps the contract of all learners. Users can run it on their own models."""

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from iblds.core.model import TaskKind
from iblds.core.values import Features, Target
from iblds.errors import ContractError, IbldsError, SettingsError
from iblds.learners.facade import Learner
from iblds.learners.plugins.learner import PluginLearner
from iblds.learners.preparation import check_models_are_separate
from iblds.learners.registry import Factory, build_learner, create_learner, load_learner

Pairs = list[tuple[Features, Any]]
NewLearner = Callable[[], Learner]


def check_model(
    factory: Factory | str,
    examples: Iterable[tuple[Features, Target]] | None = None,
    *,
    task: TaskKind = "classification",
) -> None:
    """Raises `ContractError` that lists each promise that the factory's models break.

    `examples` are (x, y) pairs. The default examples have numeric features, one of which is
    sometimes missing and one of which appears late, and the labels 0 and 1 or a numeric target.
    """

    def new_learner() -> Learner:
        if isinstance(factory, str):
            return create_learner(factory, task=task)
        return build_learner(getattr(factory, "__name__", "the factory"), factory, {}, task, None)

    pairs: Pairs = list(_default_examples(task) if examples is None else examples)
    if not pairs:
        raise SettingsError("check_model needs at least one example")
    failures = []
    for promise, holds in _PROMISES.items():
        try:
            if not holds(new_learner, pairs):
                failures.append(promise)
        except IbldsError as error:
            failures.append(f"{promise}: {error}")
        if failures and promise in _BASIC_PROMISES:
            break  # the remaining checks would fail for the same reason
    if failures:
        raise ContractError("the model breaks these promises: " + "; ".join(failures))


def _creates_separate_models(new_learner: NewLearner, pairs: Pairs) -> bool:
    check_models_are_separate(new_learner(), new_learner())
    return True


def _takes_every_example(new_learner: NewLearner, pairs: Pairs) -> bool:
    learner = new_learner()
    learner.test_then_train(*zip(*pairs, strict=True))
    return learner.predict_one(pairs[-1][0]) is not None


def _is_deterministic(new_learner: NewLearner, pairs: Pairs) -> bool:
    return _predictions(new_learner(), pairs) == _predictions(new_learner(), pairs)


def _learns(new_learner: NewLearner, pairs: Pairs) -> bool:
    """Checks that learning changes the predictions. `iblds evaluate` measures their quality."""
    untrained, trained = new_learner(), new_learner()
    trained.test_then_train(*zip(*pairs, strict=True))
    return any(
        (untrained.predict_one(x), untrained.predict_proba_one(x).get(y, 0))
        != (trained.predict_one(x), trained.predict_proba_one(x).get(y, 0))
        for x, y in pairs
    )


def _is_unchanged_by_queries(new_learner: NewLearner, pairs: Pairs) -> bool:
    queried, middle = new_learner(), len(pairs) // 2
    for (x, y), (other, _) in zip(pairs[:middle], reversed(pairs), strict=False):
        queried.predict_one(other), queried.predict_proba_one(x), queried.explain_one(x)
        queried.learn_one(x, y)
    return _predictions(queried, pairs[middle:]) == _predictions(new_learner(), pairs)[middle:]


def _is_unchanged_by_saving(new_learner: NewLearner, pairs: Pairs) -> bool:
    learner, predictions, third = new_learner(), [], len(pairs) // 3 + 1
    for start in range(0, len(pairs), third):
        if isinstance(learner, PluginLearner):
            learner.reload_model()  # needs no key, since the state never leaves this process
        else:
            learner = load_learner(learner.to_bytes())
        predictions += _predictions(learner, pairs[start : start + third])
    return predictions == _predictions(new_learner(), pairs)


def _predictions(learner: Learner, pairs: Pairs) -> list[object]:
    predictions: list[object] = []
    for x, y in pairs:
        predictions.append((learner.predict_one(x), learner.predict_proba_one(x)))
        learner.learn_one(x, y)
    return predictions


def _default_examples(task: TaskKind) -> Iterator[tuple[Features, Target]]:
    rng = random.Random(0)
    for step in range(240):
        x = {"a": rng.random(), "b": rng.random()} | ({"late": rng.random()} if step > 100 else {})
        target = 2 * x["a"] + rng.gauss(0, 0.1)
        if step % 17 == 16:
            del x["b"]
        yield x, target if task == "regression" else int(target > 1)


_BASIC_PROMISES = {
    "each call makes a new model": _creates_separate_models,
    "it accepts every example, and then makes a prediction": _takes_every_example,
    "the same examples give the same predictions (does it have a seed?)": _is_deterministic,
}
_PROMISES = _BASIC_PROMISES | {
    "its predictions depend on what it has learned": _learns,
    "a query changes no later prediction": _is_unchanged_by_queries,
    "saving and loading the model changes no prediction": _is_unchanged_by_saving,
}
