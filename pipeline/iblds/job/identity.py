"""Tells whether two jobs may share a prefix: only if they learn the same from the same records."""

from iblds.core.values import as_text
from iblds.errors import SettingsError, quoted
from iblds.job.definition import Job
from iblds.job.labels import parse_target
from iblds.wire.fields import Fields, fold_name

FEATURE_OPTIONS = ("time", "ignore", "categorical", "numeric", "missing", "text", "weight")
# A job of an older release has none of these.
_NEWER_OPTIONS = ("entities", "lookup", "weight")


def identity_of(job: Job) -> dict[str, str]:
    """Returns the options that decide the job's examples, each spelled in one way.

    --after, --label-id and --label-time are absent, as they only decide which labels are found.
    """
    inputs, fields, labels = job.inputs, job.fields, job.labels
    targets = {"label_on_arrival": labels.label_on_arrival, "default_label": labels.default_label}
    names = {"id": fields.id or "id", "label": fields.label, "stream_field": inputs.stream_field}
    names |= {option: getattr(fields, option) for option in FEATURE_OPTIONS}
    return {
        "events_topic": inputs.events,
        "labels_topic": inputs.labels,
        **{option: _spelled_label(text) for option, text in targets.items()},
        **{option: _spelled(value) for option, value in names.items()},
        "entities": _spelled(job.enrichment.entity_fields),
        "lookup": ",".join(sorted(str(lookup.portable) for lookup in job.lookups)),
        "stream": "" if inputs.stream_field else inputs.only_stream,
    }


def differences(stored: dict[str, str], job: Job) -> list[str]:
    """Returns the options in which a job differs from a stored identity, which may lack some."""
    identity = identity_of(job)
    stored = stored and dict.fromkeys(_NEWER_OPTIONS, "") | stored
    return [option for option, value in stored.items() if identity[option] != value]


def check_same_job(stored: dict[str, str], job: Job) -> None:
    if not (changed := differences(stored, job)):
        return
    option, now = changed[0], identity_of(job)
    if option == "events_topic":
        raise SettingsError(
            f"this prefix relays {stored[option]}, not {now[option]}: "
            "give each job a prefix of its own"
        )
    before, after = (
        quoted(options[option]) if options.get(option) else "none" for options in (stored, now)
    )
    remedy = "give the changed job a --prefix of its own"
    if set(changed) <= set(FEATURE_OPTIONS) - {"time", "weight"}:
        remedy = (
            "try the change in a challenger, with `iblds learn --name NAME --shadow`, or " + remedy
        )
    raise SettingsError(
        f"the job under this prefix has learned with --{option.replace('_', '-')} {before}, not "
        f"{after}: restore that option, or {remedy}"
    )


def feature_options_of(fields: Fields) -> dict[str, str]:
    """Returns the options by which a learner makes features, each spelled in one way."""
    options = {option: _spelled(getattr(fields, option)) for option in FEATURE_OPTIONS}
    return options | ({"id": _spelled(fields.id or "id")} if fields.label else {})


def check_same_features(stored: dict[str, str], given: dict[str, str]) -> None:
    """Refuses to give a model other features than those that it has learned from."""
    for option, value in stored.items():
        if given.get(option, value) != value:
            before, after = (quoted(text) if text else "none" for text in (value, given[option]))
            raise SettingsError(
                f"the model has learned with --{option} {before}, not {after}: restore that "
                "option, or try the change in a challenger, with `iblds learn --name NAME --shadow`"
            )


def _spelled(names: str | tuple[str, ...] | None) -> str:
    return ",".join(sorted(set(map(fold_name, [names] if isinstance(names, str) else names or ()))))


def _spelled_label(text: str | None) -> str:
    return "" if (label := parse_target(text)) is None else as_text(label)
