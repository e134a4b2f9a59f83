"""Says what was read and how: each field's role or kind, and the notes from reading."""

from collections import defaultdict
from collections.abc import Iterator

from iblds.core.text_fields import field_of, is_text_name
from iblds.errors import listed
from iblds.evaluation.reports.html.evaluated import Evaluated
from iblds.evaluation.reports.html.wording import percent, plural
from iblds.evaluation.reports.tables import ReportTable
from iblds.wire.fields import is_entity_feature

_MAX_NAMES = 60
_NEARLY_ALL = 0.995
_KINDS = {"numeric": "numbers", "categorical": "categories"}


def shareable_notes(evaluated: Evaluated) -> list[str]:
    later = [remark for remark in evaluated.result.remarks if remark not in evaluated.result.doubts]
    return [note for note in evaluated.notes + later if note]


def field_table(evaluated: Evaluated) -> ReportTable:
    rows = [[use, listed(names, _MAX_NAMES)] for use, names in _uses(evaluated) if names]
    return ReportTable("", ["used as", "fields"], rows, text_columns=2)


def _uses(evaluated: Evaluated) -> Iterator[tuple[str, list[str]]]:
    job, frequencies = evaluated.job, evaluated.recorder.features.frequencies
    roles = {
        "the label": evaluated.label_name,
        "the label's time": job.labels.label_time,
        "the id": job.fields.id,
        "the event's time": job.fields.time,
        "the weight": job.fields.weight,
        "the value": job.decision.value,
        "the stream": job.inputs.stream_field,
    }
    yield from ((role, [name]) for role, name in roles.items() if name)
    kinds: dict[str, str] = {}
    for run in evaluated.recorder.runs:
        kinds |= run.scorer.learner.feature_kinds()
    by_kind: dict[str, list[str]] = defaultdict(list)
    history_count = 0
    for name, share in frequencies.shares().items():
        if job.enrichment.entity_fields and is_entity_feature(name):
            history_count += 1
            continue
        kind = "free text" if is_text_name(name) else _KINDS.get(kinds.get(name, ""), "features")
        presence = f" (in {percent(round(share, 2) or share)})" if share < _NEARLY_ALL else ""
        by_kind[kind].append(field_of(name)[:50] + presence)
    yield from sorted(by_kind.items())
    if rare := frequencies.rare_name_count:
        yield "rare features", [f"at least {plural(rare, 'other')}"]
    yield (
        f"entities, with {plural(history_count, 'history feature')}",
        [*job.enrichment.entity_fields],
    )
    yield "keys of lookups", [f"{lookup.field}, for {lookup.name}" for lookup in job.lookups]
    yield "left out", [name for name in job.fields.ignore if name not in roles.values()]
