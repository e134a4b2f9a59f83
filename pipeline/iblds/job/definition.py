"""The `Job`: everything that decides what a model learns and answers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, Self

from iblds.core.values import Target
from iblds.entities.spec import EntitySpec
from iblds.errors import SettingsError, quoted
from iblds.job.enrichment import Enrichment
from iblds.job.labels import LabelReader, LabelSettings
from iblds.job.options import OptionsFile, build_settings, check_option_names, option_names
from iblds.job.policy import LabelPolicy
from iblds.lookups.join import LookupJoin
from iblds.lookups.spec import Lookup, of_events
from iblds.serving.decision import Decision, columns_of
from iblds.serving.job_interface import JobInterface
from iblds.serving.target import TargetSpec
from iblds.settings import check_name, setting
from iblds.wire.fields import FieldMapping, FieldRole, Fields, find_name

JOB_LEARNER = "hybrid"
# Without a job, `learn` and `evaluate` classify with the learner of the first paper. For numbers
# they use the job's, since IBLStreams removes rare large targets and so misses the mean.
PLAIN_LEARNER = "iblds"
_TYPO_SIMILARITY = 0.8


@dataclass(frozen=True)
class Inputs:
    """The user's topics that a job reads, and the stream, or streams, that their events form."""

    events_topic: str | None = setting(None, "Your topic of events. It is only read.")
    labels_topic: str | None = setting(
        None, "Your topic of labels. By default, labels are on the events topic."
    )
    stream: str | None = setting(
        None, "The name of the job's one model. The default is the name of the events topic."
    )
    stream_field: str | None = setting(None, "A field whose every value gets its own model.")

    def __post_init__(self) -> None:
        for option in ("events_topic", "labels_topic"):
            if topic := getattr(self, option):
                check_name(option, topic)
        if self.stream and self.stream_field:
            raise SettingsError("give --stream or --stream-field, not both")

    @property
    def events(self) -> str:
        return self.events_topic or ""

    @property
    def labels(self) -> str:
        return self.labels_topic or self.events

    @property
    def only_stream(self) -> str:
        """The name of the job's model, where no `stream_field` splits the events."""
        return self.stream or self.events

    def check_has_events(self) -> None:
        if not self.events_topic:
            raise SettingsError("name the topic of your events in --events-topic")


@dataclass(frozen=True)
class Job:
    """A job: its inputs, fields, label policy, target, learner and decision.

    Build one with `from_file` or `from_options`. The backtest and the workers run the same job.
    """

    inputs: Inputs = field(default_factory=Inputs)
    fields: Fields = field(default_factory=Fields)
    labels: LabelSettings = field(default_factory=LabelSettings)
    target: TargetSpec = field(default_factory=TargetSpec)
    decision: Decision = field(default_factory=Decision)
    learner: str = JOB_LEARNER
    enrichment: Enrichment = field(default_factory=Enrichment)

    def __post_init__(self) -> None:
        if entities := self.enrichment.entity_fields:
            self._check_entities(entities)
            kinds = self.fields.categorical
            kinds += tuple(name for name in entities if not find_name([name], kinds))
            object.__setattr__(self, "fields", replace(self.fields, categorical=kinds))
        for lookup in self.lookups:
            self._check_lookup(lookup)
        self.decision.check_task(self.target.task)
        if value := self.decision.value:
            self._check_value(value)
        classes = self.decision.classes
        for label in self.labels.named_labels if classes else ():
            if not columns_of(label, classes):
                raise SettingsError(f"the label {quoted(label)} of the job is not among --classes")

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Builds a job from the keys of a job file, such as `default_label=False, after="30d"`."""
        check_option_names(options, JOB_OPTIONS)
        if options.get("horizon") and not options.get("task"):
            options["task"] = "regression"
        given = {name: value for name, value in options.items() if not _is_blank(value)}
        parts = {name: build_settings(kind, given) for name, kind in JOB_PARTS.items()}
        return cls(**parts, learner=str(given.get("learner", JOB_LEARNER)))

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        """Reads a job file. Options that only concern the workers or Kafka are left out."""
        check_job_spelling(file := OptionsFile.read(Path(path)))
        options = file.job_options()
        return cls.from_options(**{name: options[name] for name in options.keys() & JOB_OPTIONS})

    def options(self) -> dict[str, Any]:
        """Returns the options that are set, as `from_options` takes them."""
        items = (item for name in JOB_PARTS for item in asdict(getattr(self, name)).items())
        return {k: v for k, v in items if v not in (None, ())} | {"learner": self.learner}

    def with_options(self, **options: Any) -> Self:
        """Returns a copy with these options changed. None removes an option."""
        return self.from_options(**self.options() | options)

    def interface(self) -> JobInterface:
        """Returns what a saved model needs to answer this job's raw events."""
        fields = replace(self.fields, id=self.fields.id or "id")
        return JobInterface(
            fields,
            self._full_decision(),
            self.inputs.stream_field,
            bool(self.target.horizon),
            lookups=tuple(lookup.portable for lookup in self.lookups),
        )

    @property
    def lookups(self) -> tuple[Lookup, ...]:
        return self.enrichment.lookups

    @property
    def label_policy(self) -> LabelPolicy[Target]:
        return replace(self.labels.policy, is_blocking=bool(self.decision.blocking))

    @property
    def event_fields(self) -> Fields:
        """The options by which events are read. They keep an ignored key for its lookup."""
        if not self.lookups:
            return self.fields
        fields = of_events(self.fields, self.lookups)
        role_of = FieldMapping(fields, stream=self.inputs.stream_field).role_of
        keys = tuple(
            lookup.field for lookup in self.lookups if role_of(lookup.field) is FieldRole.IGNORED
        )
        ignored = tuple(name for name in fields.ignore if not find_name([name], keys))
        return replace(fields, ignore=ignored, categorical=fields.categorical + keys)

    def new_lookup_join(self) -> LookupJoin | None:
        """Returns the join with empty tables, which the caller fills and closes."""
        if not self.lookups:
            return None
        fields = replace(self.fields, id=self.fields.id or "id")
        return LookupJoin(self.lookups, fields, self.inputs.stream_field)

    def entity_spec(self) -> EntitySpec | None:
        if not (entities := self.enrichment.entity_fields):
            return None
        policy, positive = self.labels.policy, self.decision.positive
        return EntitySpec(entities, self.target.task, policy.default, positive, policy.wait_ms)

    @property
    def suits_plain_learner(self) -> bool:
        """Whether `PLAIN_LEARNER` could run this job: it only classifies, and takes no weights."""
        return self.target.task == "classification" and not self.has_weights

    @property
    def has_weights(self) -> bool:
        return bool(self.fields.weight or self.decision.explore)

    def label_reader(self) -> LabelReader:
        return LabelReader(self.labels, self._full_decision(), self.target.task)

    def _full_decision(self) -> Decision:
        if self.target.task == "regression":
            return self.decision
        return self.labels.with_implied_classes(self.decision)

    def check_can_relay(self) -> None:
        """Refuses a job whose topics could not be joined."""
        self.inputs.check_has_events()
        if (self.fields.label is None) == (self.labels.label_on_arrival is None):
            raise SettingsError(
                "give either --label, the field that holds the label, or --label-on-arrival, the "
                "label to assign when a record arrives on --labels-topic"
            )
        if self.labels.label_on_arrival is not None and self.inputs.labels == self.inputs.events:
            raise SettingsError("--label-on-arrival needs a --labels-topic of its own")
        self.labels.check_consistent()

    def _check_lookup(self, lookup: Lookup) -> None:
        if self.target.horizon:
            raise SettingsError("a forecast with --horizon has no --lookup")
        options = self.fields.names_by_option() | {"entities": self.enrichment.entity_fields}
        options["stream-field"] = (self.inputs.stream_field or "",)
        for option, names in options.items():
            if option in ("label", "time", "weight") and find_name([lookup.field], names):
                raise SettingsError(f"{quoted(lookup.field)} is in both --lookup and --{option}")
            is_role = option in ("label", "id", "time", "weight", "stream-field")
            if find_name([lookup.name], names) or (is_role and any(map(lookup.covers, names))):
                advice = "a field of the events" if is_role else f"fields such as {lookup.name}.x"
                raise SettingsError(f"--{option} names the table {lookup.name}, and takes {advice}")

    def _check_value(self, name: str) -> None:
        """The decision reads the value among the event's features."""
        role = FieldMapping(self.fields, stream=self.inputs.stream_field).role_of(name)
        if role not in (FieldRole.FEATURE, FieldRole.NUMBER):
            raise SettingsError(
                f"--value must name a numeric feature, but another option takes {quoted(name)} "
                f"as {role.name.lower().replace('_', ' ')}"
            )

    def _check_entities(self, entities: tuple[str, ...]) -> None:
        if self.target.horizon:
            raise SettingsError("a forecast with --horizon has no --entities: use --stream-field")
        options = self.fields.names_by_option()
        options["stream-field"] = (self.inputs.stream_field or "",)
        for option in ("id", "label", "time", "weight", "ignore", "numeric", "stream-field"):
            if name := find_name(entities, options.get(option, ())):
                raise SettingsError(f"{quoted(name)} is in both --entities and --{option}")


JOB_PARTS: Mapping[str, type[Any]] = {
    "inputs": Inputs,
    "fields": Fields,
    "labels": LabelSettings,
    "target": TargetSpec,
    "decision": Decision,
    "enrichment": Enrichment,
}
JOB_OPTIONS = [*option_names(*JOB_PARTS.values()), "learner"]


def is_hybrid(spec: str) -> bool:
    """Inference proposes entities only for this learner, which is known to gain from them."""
    return spec.partition(":")[0].strip() == JOB_LEARNER


def check_job_spelling(file: OptionsFile) -> None:
    """Refuses a key that is close to a job's option.

    The library does not know the workers' options, so it cannot refuse every unknown key.
    """
    for name in file.job_options():
        if meant := misspelled_option(name):
            problem = f"there is no option {quoted(name)}: did you mean {meant}?"
            raise SettingsError(f"{file.path}: {problem}")


def misspelled_option(name: str) -> str | None:
    is_known = name in JOB_OPTIONS or name in ("labels", "loop")
    similar = [] if is_known else get_close_matches(name, JOB_OPTIONS, 1, _TYPO_SIMILARITY)
    return next(iter(similar), None)


def _is_blank(value: object) -> bool:
    """An empty option on the command line removes what the job file says."""
    return value is None or (isinstance(value, str) and not value)
