"""Warns about predictions that look valid but are probably useless."""

from collections.abc import KeysView, Mapping

from iblds.core.text_fields import field_of
from iblds.core.values import as_text
from iblds.errors import listed, quoted
from iblds.learners.facade import Learner
from iblds.serving.decision import Decision, is_named, is_second_class_overdue
from iblds.serving.policy import value_in
from iblds_consumers.contract import ModelWarning

NO_MODEL = ModelWarning(
    "no_model",
    "this stream has learned no example yet, which is normal in a job's first seconds; if that "
    "lasts, check the stream's name, or wait for labels",
)
LEARNING_HISTORY = ModelWarning(
    "learning_history", "the model gives no answer until it has learned the job's history"
)
WAITING_FULL = ModelWarning(
    "waiting_full",
    "queries were dropped before their wait for a label ended: raise --max-waiting and "
    "--max-waiting-bytes, or run a job, whose waiting events have no limit",
)


def for_model(learner: Learner) -> ModelWarning | None:
    """Warns if the model has learned no example, or only one class."""
    if not learner.examples:
        return NO_MODEL
    if learner.task == "classification" and len(classes := learner.classes) == 1:
        return ModelWarning(
            "one_class",
            f"the model knows one class only, {quoted(as_text(classes[0]))}; if the others are "
            "never labelled, give `iblds relay` a --default-label",
        )
    return None


def for_training(learner: Learner, decision: Decision) -> ModelWarning | None:
    """Warns after many examples of one class. A young model with one class is normal."""
    if len(classes := learner.classes) != 1:
        return None
    lacks_positive = decision.positive is not None and not is_named(classes[0], decision.positive)
    is_overdue = is_second_class_overdue(learner.examples, lacks_positive=lacks_positive)
    return for_model(learner) if is_overdue else None


def for_query(x: Mapping[str, object], feature_names: KeysView[str]) -> ModelWarning | None:
    """Warns if a query has none of the model's features, ignoring case."""
    if not feature_names or not feature_names.isdisjoint(x):
        return None
    known = {field_of(name).casefold() for name in feature_names}
    if not known.isdisjoint(field_of(name).casefold() for name in x):
        return None
    return ModelWarning(
        "no_known_feature",
        f"the query has none of the model's features, which are {listed(list(feature_names))}",
    )


def for_value(x: Mapping[str, object], field: str) -> ModelWarning | None:
    if value_in(x, field) is not None:
        return None
    return ModelWarning("no_value", f"the event has no number in {quoted(field)}: its value is 0")
