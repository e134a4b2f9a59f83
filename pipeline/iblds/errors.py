"""Defines the errors that a user can fix, and helpers that format their messages.

Any other exception is a bug and keeps its traceback.
"""

import reprlib


class IbldsError(Exception):
    """The base class of the errors that a user can fix.

    The message is one line that names the cause and, where there is one, the way out.
    """


class InvalidInputError(IbldsError, ValueError):
    """An example, query, record or file was refused, and nothing was changed."""


class NothingToLearnError(InvalidInputError):
    """A valid record holds nothing to learn, so it is counted and skipped.

    The message is the kind of record, such as "tombstone".
    """


class UnlabelledError(InvalidInputError):
    """An example has no label, and the learner needs one."""

    def __init__(self, why: str = "the example has no label, and this learner needs one") -> None:
        super().__init__(why)


class UnweightedLearnerError(InvalidInputError):
    """An example has a weight, or a job has a weight field, and the learner cannot use it."""

    def __init__(self, learner: str) -> None:
        super().__init__(
            f"{learner} cannot learn from weights: choose hybrid, or a model whose learn_one or "
            "partial_fit takes `w` or `sample_weight`"
        )


class SettingsError(IbldsError, ValueError):
    """A setting is unknown, is out of range or conflicts with another setting."""


class SnapshotError(IbldsError, ValueError):
    """Stored state is damaged, or was written by a newer release."""


class ContractError(IbldsError):
    """A model failed `check_model`."""


class MemoryFullError(InvalidInputError):
    """A learner that never forgets has reached its case limit, but still answers queries."""

    def __init__(self, learner: str, limit: int) -> None:
        super().__init__(
            f"{learner} forgets nothing and has reached its limit of {limit:,} cases: "
            "raise its setting `limit`, or choose a learner that forgets"
        )


class ClusterError(IbldsError):
    """Kafka cannot be reached, or is not in a state that is safe to work with."""


_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = _SHORT_REPR.maxother = 80


def needs_extra(what: str, extra: str) -> str:
    """Returns the error message for a feature whose optional dependency is not installed."""
    return f'{what} needs the extra `{extra}`: in a clone, pip install ".[{extra}]"'


def quoted(value: object) -> str:
    """Returns a short repr of a user's value for a message, with control characters escaped."""
    return _SHORT_REPR.repr(value)


def printable(text: str) -> str:
    """Escapes every character that a terminal would act on instead of printing."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listed(names: list[str], max_names: int = 12) -> str:
    """Joins the first `max_names` names with commas, and says how many were left out."""
    more = f" and {len(names) - max_names} more" if len(names) > max_names else ""
    return ", ".join(name[:60] for name in names[:max_names]) + more
