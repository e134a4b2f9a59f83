"""Defines a job's classes, its positive class, such as fraud, and the options of its decision."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from iblds.core.model import TaskKind
from iblds.core.values import Label, Target, as_label, as_text, label_key
from iblds.core.weights import MIN_PROPENSITY
from iblds.errors import InvalidInputError, SettingsError, listed, quoted
from iblds.limits import MAX_MAGNITUDE
from iblds.serving.budget import FlagRate
from iblds.settings import check_ranges, setting

# A class is rare below this fraction of an even share: under 20% with two classes, 4% with ten.
_RARE_FRACTION = 0.4
_MAX_CLASSES = 10
# Only the stage that answers the queries needs these options.
ANSWER_OPTIONS = ("threshold", "budget", "value", "cost", "explore")
BOOLEAN_CLASSES = ("true", "false")
# So many examples of two classes show that a stream has no third.
EXAMPLES_TO_CLOSE_CLASSES = 1_000
# After this many examples of a single class, a second class is overdue.
_OVERDUE_EXAMPLES, _OVERDUE_EXAMPLES_IF_RARE = 20, 1_000


@dataclass(frozen=True)
class Decision:
    """The classes, which one is positive, and when it is flagged. `policy` applies the rule."""

    positive: str | None = setting(
        None, "The positive class, for which precision, recall and AUC are computed."
    )
    threshold: float | None = setting(
        None,
        "Predict the --positive class when its probability is at least this value. "
        "By default, the most probable class is predicted.",
        minimum=0,
        maximum=1,
    )
    classes: tuple[str, ...] = setting((), "All the classes. Any other label is refused.")
    budget: str | None = setting(
        None, "Flag about this many of the highest-ranked events in a period, such as 50/d."
    )
    value: str | None = setting(
        None,
        "A field with what an event is worth, such as its amount. --budget and --cost then rank "
        "by probability times value. A missing or negative value counts as 0.",
    )
    cost: float | None = setting(
        None, "Flag an event only if its expected --value exceeds this cost.", minimum=0
    )
    blocking: bool | None = setting(
        None, "Whether flagged events are stopped, and so do not get the default label."
    )
    explore: float | None = setting(
        None,
        "With --blocking, let this share of the flagged events through, to learn their labels.",
    )

    def __post_init__(self) -> None:
        check_ranges(self)
        if self.budget is not None:
            FlagRate.parse(self.budget)
        if self.cost is not None and self.cost > MAX_MAGNITUDE:
            raise SettingsError(f"--cost must be at most {MAX_MAGNITUDE}")
        if self.explore and not MIN_PROPENSITY <= self.explore < 1:
            raise SettingsError(
                f"--explore must be 0, or a share of at least {MIN_PROPENSITY} and below 1, such "
                f"as 0.02, not {self.explore}"
            )
        if self.classes and len(set(map(label_key, self.classes))) < 2:
            raise SettingsError("--classes needs two classes or more")
        if self.classes and self.positive and not columns_of(self.positive, self.classes):
            raise SettingsError(f"--positive {quoted(self.positive)} is not among --classes")

    @property
    def named_classes(self) -> tuple[str, ...]:
        """All the classes, if the options tell them. True or false leaves room for one other."""
        return self.classes or BOOLEAN_CLASSES * is_boolean(self.positive or "")

    @property
    def has_rule(self) -> bool:
        """Whether anything but the most probable class decides."""
        return (self.threshold, self.budget, self.cost) != (None, None, None)

    @property
    def ranks_by_value(self) -> bool:
        return self.value is not None and (self.budget, self.cost) != (None, None)

    @property
    def is_censored(self) -> bool:
        """Whether flagged events get no labels from which precision and recall could be told."""
        return bool(self.blocking and not self.explore)

    def check_label(self, label: Target, learned: Sequence[Label] = (), examples: int = 0) -> None:
        """Refuses a label that is none of the classes, given those of the examples so far.

        Where the options name only the positive class, the stream shows whether it has two.
        """
        if named := self.named_classes:
            if not columns_of(label, named):
                names = [as_text(as_label(name)) for name in named]
                either = " or ".join(names) if len(names) == 2 else f"one of {listed(names)}"
                raise InvalidInputError(
                    f"the label must be {either}, not {quoted(label)}: if it is a class, list all "
                    "of them in --classes"
                )
        elif (
            self.positive is not None
            and len(learned) == 2
            and examples >= EXAMPLES_TO_CLOSE_CLASSES
            and not columns_of(label, learned)
            and columns_of(self.positive, learned)
        ):
            raise InvalidInputError(
                f"the label {quoted(label)} would be a third class after {examples:,} examples of "
                f"{listed(list(map(as_text, learned)))}: if it is one, list all three in --classes"
            )

    def needs_check(self, labels: Iterable[Target | None], learned: Sequence[Label]) -> bool:
        """Tells whether `check_label` might refuse any of the labels."""
        if self.positive is None and not self.classes:
            return False
        allowed = self.named_classes or learned
        return any(label is not None and not columns_of(label, allowed) for label in set(labels))

    def typed(self, label: Target) -> Target:
        """Returns a label as a boolean if the classes are true and false, and else as it is."""
        named = self.named_classes
        return is_named(label, "true") if named and all(map(is_boolean, named)) else label

    def check_is_complete(self) -> None:
        """Refuses an option that lacks another. A stage that does not decide may lack some."""
        if self.positive is None and (given := self._flag_options()):
            raise SettingsError(
                f"--{given[0]} applies to the positive class: name it with --positive"
            )
        if self.cost is not None and self.value is None:
            raise SettingsError(
                "--cost is compared with probability times value: name that field in --value"
            )
        if self.explore and not self.blocking:
            raise SettingsError("--explore lets blocked events through, so it needs --blocking")

    def check_task(self, task: TaskKind) -> None:
        if task != "regression":
            return
        if self.positive is not None or self.classes:
            option = "--classes" if self.positive is None else "--positive"
            raise SettingsError(
                f"{option} names a class, but --task regression has none: remove one of them"
            )
        if given := self._flag_options():
            raise SettingsError(f"--{given[0]} flags a class, but --task regression has none")

    def _flag_options(self) -> list[str]:
        names = ("threshold", "budget", "value", "cost")
        given = [name for name in names if getattr(self, name) is not None]
        return given + ["blocking"] * bool(self.blocking)


def is_named(label: Target | None, name: Target) -> bool:
    """Tells whether an option's text names the label, in any spelling."""
    return label is not None and label_key(label) == label_key(name)


def is_boolean(name: Target) -> bool:
    return as_text(name).strip().lower() in ("true", "false")


def columns_of(name: Target, classes: Sequence[Label]) -> list[int]:
    """Returns the indices of the classes that `name` matches."""
    return [column for column, label in enumerate(classes) if is_named(label, name)]


def rare_class(labels: Iterable[object]) -> str | None:
    """Returns the least frequent class as text, if it is rare enough to be the positive class."""
    return rare_class_by_counts(Counter(as_text(label) for label in labels if _may_be_class(label)))


def class_totals(counts: Counter[str]) -> Counter[str]:
    """Adds up the spellings of each class. A lone value beside two real classes is passed over."""
    totals, names = Counter[str](), dict[str, str]()
    for name, count in (+counts).most_common():
        totals[names.setdefault(label_key(name), name.strip())] += count
    recurring = Counter({name: count for name, count in totals.items() if count > 1})
    return recurring if len(recurring) >= 2 else totals


def rare_class_by_counts(counts: Counter[str]) -> str | None:
    totals = class_totals(counts)
    if not 2 <= len(totals) <= _MAX_CLASSES:
        return None
    name, count = totals.most_common()[-1]
    if is_boolean(name) and len(totals) > 2:  # as the positive class, it would refuse the third
        return None
    return name if count < _RARE_FRACTION * totals.total() / len(totals) else None


def is_second_class_overdue(examples: int, *, lacks_positive: bool) -> bool:
    """Tells whether so many examples of a single class are suspicious.

    The limit is higher if the missing class is the positive one, since that class may be rare.
    """
    return examples >= (_OVERDUE_EXAMPLES_IF_RARE if lacks_positive else _OVERDUE_EXAMPLES)


def _may_be_class(label: object) -> TypeGuard[Target]:
    return isinstance(label, str | int) or (isinstance(label, float) and label.is_integer())
