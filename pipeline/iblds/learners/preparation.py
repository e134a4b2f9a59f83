"""Compiles and checks a learner before data arrives, so that it does not stall or fail later."""

from iblds.core.erasure import Erasure
from iblds.core.events import Example, ProvisionalExample
from iblds.core.model import TaskKind
from iblds.core.text_fields import TEXT_MARK
from iblds.errors import SettingsError
from iblds.learners.facade import Learner
from iblds.learners.registry import create_learner, load_learner
from iblds.learners.rows.learner import RowLearner
from iblds.learners.saved import MODEL_FORMAT

# This many examples are enough to build a tree.
_WARM_UP_EXAMPLES = 30
_SPREAD_EXAMPLES = 600


def warm_up(spec: str, task: TaskKind = "classification", *, with_spreads: bool = False) -> None:
    """Runs each kernel of a built-in learner once, which compiles it or loads it from the cache.

    For a user's model, this checks the factory instead.
    """
    learner = create_learner(spec, task=task)
    if not isinstance(learner, RowLearner):
        check_models_are_separate(learner, create_learner(spec, task=task))
    else:
        # The default settings compile the same kernels, and set no limit that the warm-up exceeds.
        learner = type(learner)(task=task)
        learner.test_then_train([{"number": 0.0}] * _WARM_UP_EXAMPLES, [0] * _WARM_UP_EXAMPLES)
        learner.predict_one({"number": 0.0})
        if learner.model.takes_text:
            _warm_up_text(learner)
        if learner.model.learns_early:
            _warm_up_memory(type(learner)())
        load_learner(learner.to_bytes())
        if with_spreads:
            learner.learn_spreads(True)
            numbers = [number % 7 for number in range(_SPREAD_EXAMPLES)]
            learner.test_then_train([{"number": 0.0}] * len(numbers), list(numbers))


def _warm_up_text(learner: Learner) -> None:
    """Compiles the text kernels. A worker always needs them, since a relay may mark any text."""
    x, batch = {f"title{TEXT_MARK}": "a title"}, learner.new_batch()
    batch.add_example(Example(x, 1), lag=1)
    batch.run()
    learner.explain_features(x)


def _warm_up_memory(learner: Learner) -> None:
    """Grows both kinds of trees, and erases a row, which compiles the thinning of the sample."""
    batch = learner.new_batch()
    for number in range(_WARM_UP_EXAMPLES):
        x, y = {"number": number}, number % 2
        batch.add_provisional(ProvisionalExample(x, 0, number, number))
        batch.add_provisional(ProvisionalExample(x, y, number, number, labelled_ms=number))
        batch.add_example(Example(x, y, number, time_ms=number, labelled_ms=number))
    batch.run()
    learner.forget(Erasure.of([0]))


def check_can_be_saved(spec: str, task: TaskKind) -> None:
    """Saves and restores an empty model, so that a failure shows before the first checkpoint."""
    saved = MODEL_FORMAT.deserialize(create_learner(spec, task=task).to_bytes())
    create_learner(spec, task=task).restore(saved)


def check_models_are_separate(one: Learner, other: Learner) -> None:
    """Raises `SettingsError` if a factory returned the same model object for both learners."""
    if getattr(one, "model", one) is getattr(other, "model", other):
        raise SettingsError(
            f"{one.name} returns the same model each time: create a new model in each call"
        )
