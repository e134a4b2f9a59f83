"""The options that say where a job's labels are, and how long its events wait for them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import isfinite

from iblds.core.model import TaskKind
from iblds.core.times import parse_duration_seconds
from iblds.core.values import Target, as_label, as_text, label_key
from iblds.errors import InvalidInputError, SettingsError, quoted
from iblds.features.checks import check_text, checked_value
from iblds.job.policy import LabelPolicy
from iblds.limits import Limits
from iblds.serving.decision import BOOLEAN_CLASSES, Decision, columns_of, is_boolean, is_named
from iblds.settings import setting

DEFAULT_WAIT = "30d"
_MAX_SPAN_SECONDS = 10 * 365 * 86_400
_LIMITS = Limits()


@dataclass(frozen=True)
class LabelSettings:
    """How labels are found and joined with their events. `policy` applies these options."""

    label_on_arrival: str | None = setting(
        None, "The label to assign when a record arrives among the labels."
    )
    default_label: str | None = setting(None, "The label of an event that gets none in time.")
    after: str | None = setting(
        None, f"How long an event waits for its label. The default is {DEFAULT_WAIT}."
    )
    label_id: str | None = setting(
        None, "The field of a label that holds the event's id. The default is --id, or the key."
    )
    label_time: str | None = setting(
        None, "The field that says when a label became known. The default is --time."
    )

    def __post_init__(self) -> None:
        span_ms("--after", self.after or DEFAULT_WAIT)

    @property
    def policy(self) -> LabelPolicy[Target]:
        wait_ms = span_ms("--after", self.after or DEFAULT_WAIT)
        return LabelPolicy(wait_ms, parse_target(self.default_label))

    @property
    def arrival_label(self) -> Target | None:
        return parse_target(self.label_on_arrival)

    @property
    def named_labels(self) -> list[Target]:
        return [label for label in (self.policy.default, self.arrival_label) if label is not None]

    def with_implied_classes(self, decision: Decision) -> Decision:
        """Adds the two classes that these options leave room for, unless another is named."""
        given = self.named_labels
        named = [*given, decision.positive] if decision.positive else given
        candidates = [BOOLEAN_CLASSES] * any(map(is_boolean, named))
        if len(set(map(label_key, given))) == 2:
            candidates.append((as_text(given[0]), as_text(given[1])))
        for classes in () if decision.classes else candidates:
            if all(columns_of(name, classes) for name in named):
                return replace(decision, classes=classes)
        return decision

    def check_consistent(self) -> None:
        if self.default_label and is_named(self.arrival_label, self.default_label):
            raise SettingsError("--default-label and --label-on-arrival are one class")
        if self.default_label is not None and self.after is None:
            raise SettingsError("--default-label needs --after, such as --after 30d")


def span_ms(option: str, span: str) -> int:
    """Returns a span in milliseconds. Every span but 0 needs a unit."""
    seconds = parse_duration_seconds(span)
    if seconds is None or seconds > _MAX_SPAN_SECONDS or (seconds and span.strip()[-1].isdigit()):
        raise SettingsError(
            f"{option} must be a span such as 90s, 12h or 30d, of ten years at most, not "
            f"{quoted(span)}"
        )
    return round(seconds * 1_000)


def parse_target(text: str | None) -> Target | None:
    """Returns an option's text as a label or a number, with the type that it would have in JSON."""
    label = None if text is None else as_label(text)
    with suppress(ValueError):
        if isinstance(label, str) and "." in label and isfinite(float(label)):
            return float(label)
    return label


class LabelReader:
    """Checks a job's labels, and spells each as the job's options spell it."""

    def __init__(self, labels: LabelSettings, decision: Decision, task: TaskKind) -> None:
        self._is_classification, self._decision = task == "classification", decision
        self._by_key = {label_key(label): label for label in labels.named_labels}
        names = [*decision.classes, decision.positive] if decision.positive else decision.classes
        self._names_by_key = {label_key(name): name for name in names}

    def __call__(self, given: object) -> Target:
        label = _plain_label(given)
        if isinstance(label, bool) and not self._is_classification:
            return label  # it is no spelling of a number
        if (named := self._by_key.get(key := label_key(label))) is not None:
            return named
        self._decision.check_label(label)
        name = self._names_by_key.get(key)
        return self._decision.typed(label if name in (None, as_text(label)) else as_label(name))


def _plain_label(given: object) -> Target:
    try:
        label = checked_value("", given)
    except InvalidInputError:
        label = None
    if label is None:
        raise InvalidInputError(f"the label must be text, a number or a boolean: {quoted(given)}")
    if not isinstance(label, float):
        check_text("the label", label, _LIMITS)
    return label
