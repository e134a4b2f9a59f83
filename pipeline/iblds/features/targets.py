"""Validates targets, which are class labels or numbers, and tracks the classes of a stream."""

from collections.abc import Callable, Sequence

from iblds.core.model import TaskKind
from iblds.core.values import Label, Target, class_key, label_key, plain
from iblds.errors import InvalidInputError, UnlabelledError, quoted
from iblds.features.checks import check_text
from iblds.limits import MAX_MAGNITUDE, Limits

# A class's spelling is final once it leads the class's other spellings by this many examples.
_LEAD_TO_SETTLE = 5
_REGRESSION_HINT = ": to predict a number, use --task regression"


class Classes:
    """The classes of one stream. Each gets a code, in order of first appearance.

    Labels with one `label_key` are one class, which takes the spelling that prevails at first.
    """

    def __init__(
        self, limits: Limits, labels: list[Label] | None = None, leads: dict[int, int] | None = None
    ) -> None:
        self._limits = limits
        self.labels = labels or []
        self.leads = leads or {}
        """By how many examples the spelling leads, for each class that has not settled on one."""
        numbered = list(enumerate(self.labels))
        self.codes = {class_key(label): code for code, label in numbered if code not in self.leads}
        """The codes of known spellings of settled classes. Other labels need `admit`."""
        self._codes_by_key = {label_key(label): code for code, label in reversed(numbered)}

    def code_of(self, label: Label) -> int | None:
        return self.codes.get(class_key(label), self._codes_by_key.get(label_key(label)))

    def spelled(self, label: Label) -> Label:
        """Returns the label as its class is spelled."""
        return _stripped(label) if (code := self.code_of(label)) is None else self.labels[code]

    def check_can_admit(self, label: Label) -> None:
        """Raises `InvalidInputError` if the label is new and cannot be added within the limits."""
        max_classes = self._limits.max_classes
        if class_key(label) not in self.codes:
            check_text("the label", label, self._limits)
            if len(self.labels) >= max_classes and self.code_of(label) is None:
                hint = _REGRESSION_HINT if type(label) is int else ""
                raise InvalidInputError(
                    f"label {quoted(label)} would exceed max_classes ({max_classes}){hint}"
                )

    def admit(self, label: Label, *, settles: bool = False) -> int:
        """Returns the label's code, and adds its class if that is new.

        With `settles`, a new class keeps this spelling.
        """
        if (code := self.code_of(label)) is None:
            code = self._codes_by_key[label_key(label)] = len(self.labels)
            self.labels.append(_stripped(label))
            self.leads[code] = _LEAD_TO_SETTLE if settles else 0
        if code in self.leads:
            self._vote(code, _stripped(label))
        if code not in self.leads and len(self.codes) < 4 * self._limits.max_classes:
            self.codes[class_key(label)] = code
        return code

    def _vote(self, code: int, spelling: Label) -> None:
        lead = self.leads.pop(code)
        lead += 1 if class_key(spelling) == class_key(self.labels[code]) else -1
        if lead < 0:
            self.labels[code], lead = spelling, 1
        if lead < _LEAD_TO_SETTLE:
            self.leads[code] = lead


def speller(classes: Sequence[Label]) -> Callable[[Target], Target]:
    """Returns a function that spells a label as its class in `classes` is spelled."""
    by_key = {label_key(label): label for label in reversed(classes)}
    exact = set(map(class_key, classes))
    return lambda label: label if class_key(label) in exact else by_key.get(label_key(label), label)


def _stripped(label: Label) -> Label:
    return label.strip() if isinstance(label, str) else label


def checked_label(y: object) -> Label:
    if type(y) is int or type(y) is str or type(y) is bool:
        return y
    y = plain(y)
    if isinstance(y, float) and y.is_integer():
        return int(y)
    if not isinstance(y, str | int):
        hint = _REGRESSION_HINT if isinstance(y, float) else ""
        raise InvalidInputError(
            f"the label must be text, an integer or a boolean, not {quoted(y)}{hint}"
        )
    return y


def checked_target(y: object, task: TaskKind, limits: Limits) -> Target:
    if task == "classification":
        label = checked_label(y)
        check_text("the label", label, limits)
        return label
    return checked_number(y)


def checked_number(y: object) -> float:
    if (y := plain(y)) is None:
        raise UnlabelledError("the target is missing")
    if isinstance(y, bool) or not isinstance(y, int | float) or not abs(y) <= MAX_MAGNITUDE:
        raise InvalidInputError(
            f"the target must be a finite number within {MAX_MAGNITUDE}, not {quoted(y)}"
        )
    return float(y)
