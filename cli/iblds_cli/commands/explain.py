"""`iblds explain` shows why a past event got its answer."""

import json
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from iblds.core.events import Query, ServedAnswer
from iblds.core.values import as_text
from iblds.errors import printable
from iblds.kafka.settings import KafkaSettings
from iblds_cli.command import WholeJobCommand
from iblds_cli.control import with_own_model
from iblds_cli.options import options_from
from iblds_cli.output import print_note
from iblds_cli.running import compilation_notice, connect
from iblds_cli.times import format_time
from iblds_consumers.audit.events import LabelState, Outcome
from iblds_consumers.audit.explanation import Explainer, Explanation, Rebuilt
from iblds_consumers.audit.trail import AuditTrail
from iblds_consumers.runtime.state.metadata import read_metadata

# Each event may need a model of its own to be rebuilt.
_MAX_EVENTS = 10
_MAX_CLASSES, _MAX_NAME_WIDTH = 5, 44
_LABEL_TEXTS: dict[LabelState, str] = {
    "labelled": "{y}, reported {time}",
    "default": "{y}, by default, as none came until {time}",
    "waiting": "none yet: the event waits until {time}",
    "blocked": "none, because the event was blocked",
    "missing": "none came in time",
    "refused": "none: a label came and was refused, see `iblds dead-letters`",
    "ambiguous": "none: a label named no stream, and fitted the events of several",
    "gap": "none: it may have been lost in a gap in the labels",
    "repeat": "none: the event repeats an id, so it was answered and not learned",
}


class _ExplainCommand(WholeJobCommand):
    """In a job file, `stream` is not a filter: a caller may post events to any stream."""

    only_on_command_line = frozenset({"stream"})


@click.command(cls=_ExplainCommand, example="iblds explain job.toml 4711")
@click.argument("id")
@click.option("--stream", help="Show only the event of this stream, if several have the id.")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each event.")
@with_own_model
@options_from(KafkaSettings, "kafka")
def explain(
    id: str, stream: str | None, as_json: bool, own_model: str | None, kafka: KafkaSettings
) -> None:
    """Show a past event's answer, features, model version, reasons and label.

    It rebuilds the model that gave the answer, and changes nothing.
    """
    cluster = connect(kafka)
    metadata = read_metadata(cluster)
    trail = AuditTrail(cluster, metadata)
    events = trail.events(id, stream)
    explainer = Explainer(cluster, metadata, own_model, trail.last_erasure_ms)
    for number, event in enumerate(events[:_MAX_EVENTS]):
        with compilation_notice():
            explanation = explainer.explain(event)
        if as_json:
            click.echo(json.dumps(_as_object(explanation)))
        else:
            click.echo("\n" * bool(number) + "\n".join(map(printable, _lines(explanation))))
    if len(events) > _MAX_EVENTS:
        print_note(f"these are the first {_MAX_EVENTS} of {len(events):,} events with this id")


def _as_object(explanation: Explanation) -> dict[str, Any]:
    event, answer, rebuilt, caveat = explanation
    query, outcome = msgspec.json.decode(event.query, type=Query), event.outcome
    served = msgspec.structs.asdict(answer or ServedAnswer(None, {}, ""))
    del served["is_shadow"]
    return {
        "id": query.id,
        "stream": event.stream,
        "time": format_time(event.time_ms),
        "answered": answer is not None,
        **served,
        "other_answers": [
            msgspec.to_builtins(other) for other in event.answers if other is not answer
        ],
        "features": query.x,
        "reasons": msgspec.to_builtins(rebuilt.reasons) if rebuilt else None,
        "effects_on": rebuilt and rebuilt.effects_on,
        "rebuilt": rebuilt
        and {
            "proba": rebuilt.proba,
            "number": rebuilt.number,
            "is_as_served": rebuilt.is_as_served,
        },
        "caveat": caveat,
        "label": outcome.y,
        "label_state": outcome.state,
        "label_time": outcome.time_ms and format_time(outcome.time_ms),
        "late_labels": [{"y": y, "time": format_time(time_ms)} for y, time_ms in outcome.late],
    }


def _lines(explanation: Explanation) -> Iterator[str]:
    event, answer, rebuilt, caveat = explanation
    query = msgspec.json.decode(event.query, type=Query)
    rows = [
        ("event", str(query.id)),
        ("stream", event.stream),
        ("time", format_time(event.time_ms)),
    ]
    if answer is None:
        rows.append(("answer", "none: the event was history, was refused, or is still to be asked"))
    else:
        rows += _answer_rows(answer, rebuilt)
    rows += [("also answered", _described(other)) for other in event.answers if other is not answer]
    rows += [*_label_rows(event.outcome), *([("note", caveat)] if caveat else [])]
    yield from _aligned(rows)
    if rebuilt and rebuilt.reasons:
        of_class = rebuilt.effects_on and f"the probability of {rebuilt.effects_on}"
        yield from ("", f"Reasons, as effects on {of_class or 'the number'}")
        for reason in rebuilt.reasons:
            yield f"  {reason.effect:>+10.3g}  {reason.feature} = {_value(reason.value)}"
    yield from ("", "Features")
    yield from _aligned([(f"  {name}", _value(value)) for name, value in query.x.items()])


def _answer_rows(answer: ServedAnswer, rebuilt: Rebuilt | None) -> Iterator[tuple[str, str]]:
    yield "answer", _verdict(answer)
    if answer.proba:
        yield "probability", _probabilities(answer.proba)
    if answer.lower is not None and answer.upper is not None:
        yield "bounds", f"{answer.lower:.6g} to {answer.upper:.6g}"
    if answer.quantiles:
        yield "quantiles", ", ".join(f"{level}: {q:.6g}" for level, q in answer.quantiles.items())
    if rebuilt:
        again = _value(rebuilt.number) if answer.proba == {} else _probabilities(rebuilt.proba)
        yield "rebuilt model", f"{again} ({'as served' if rebuilt.is_as_served else 'differs'})"
    if answer.expected_value is not None:
        yield "expected value", f"{answer.expected_value:.6g}"
    if answer.threshold is not None:
        yield "threshold", f"{answer.threshold:.6g}"
    yield (
        "learner",
        answer.learner + (f", after {answer.examples:,} examples" if answer.examples else ""),
    )
    if answer.model_version:
        yield "model version", answer.model_version


def _label_rows(outcome: Outcome) -> Iterator[tuple[str, str]]:
    time = "the labels are back" if outcome.time_ms is None else format_time(outcome.time_ms)
    yield "label", _LABEL_TEXTS[outcome.state].format(y=_value(outcome.y), time=time)
    for y, time_ms in outcome.late:
        yield "late label", f"{_value(y)}, reported {format_time(time_ms)}, and not learned"


def _verdict(answer: ServedAnswer) -> str:
    if answer.explored:
        return f"{_value(answer.y)}: flagged, and let through to explore"
    return _value(answer.y) + ", and blocked" * answer.blocked


def _described(answer: ServedAnswer) -> str:
    return f"{_verdict(answer)}, by {answer.model_version or answer.learner}"


def _probabilities(proba: dict[str, float]) -> str:
    likeliest = sorted(proba, key=proba.__getitem__, reverse=True)[:_MAX_CLASSES]
    return ", ".join(f"{name} {proba[name]:.6g}" for name in sorted(likeliest))


def _value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return as_text(value) if isinstance(value, str | int) else json.dumps(value)


def _aligned(rows: list[tuple[str, str]]) -> Iterator[str]:
    width = min(max((len(printable(name)) for name, _ in rows), default=0), _MAX_NAME_WIDTH)
    return (f"{printable(name):{width}}  {text}" for name, text in rows)
