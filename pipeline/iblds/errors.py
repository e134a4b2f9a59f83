"""Failures that a user can mend. Anything else is a bug, and keeps its traceback."""

import reprlib


class IbldsError(Exception):
    """Its message is one line that names the cause and, where there is one, the way out."""


class InvalidInputError(IbldsError, ValueError):
    """An example, query, record or file was refused, and nothing was changed."""


class NothingToLearnError(InvalidInputError):
    """A sound record that is counted and passed over. The message is its kind: "tombstone"."""


class UnlabelledError(InvalidInputError):
    def __init__(self, why: str = "the example has no label, and this learner needs one") -> None:
        super().__init__(why)


class SettingsError(IbldsError, ValueError):
    """A setting is unknown, out of range or at odds with another."""


class SnapshotError(IbldsError, ValueError):
    """Stored state is damaged, or was written by a newer release."""


class ContractError(IbldsError):
    """A model failed `check_model`."""


class MemoryFullError(InvalidInputError):
    """A learner that forgets nothing has reached its limit. It still answers queries."""

    def __init__(self, learner: str, limit: int) -> None:
        super().__init__(
            f"{learner} forgets nothing and has reached its limit of {limit:,} cases: "
            "raise its setting `limit`, or choose a learner that forgets"
        )


class ClusterError(IbldsError):
    """Kafka cannot be reached, or is not in a state that is safe to work with."""


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80


def needs_extra(what: str, extra: str) -> str:
    return f'{what} needs the extra `{extra}`: in a clone, pip install ".[{extra}]"'


def quoted(value: object) -> str:
    """A user's value as it may stand in a message: short, with control characters escaped."""
    return _BRIEF.repr(value)


def printable(text: str) -> str:
    """The text with everything escaped that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in names[:most]) + more
