"""Builds past events, with their answers and labels, from one id's entries. It does no I/O."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from iblds.core.events import ServedAnswer
from iblds.core.values import Target
from iblds.job.entries import EVENT, LABEL, REFUSED_LABEL, offset_of
from iblds.job.labels import parse_target
from iblds.job.policy import LabelPolicy, label_time
from iblds_consumers.relay.join.matching import NumberedEntry, split_entries
from iblds_consumers.relay.join.progress import JoinProgress

LabelState = Literal[
    "labelled", "waiting", "default", "blocked", "missing", "refused", "ambiguous", "gap", "repeat"
]


class ReportedLabel(NamedTuple):
    """A label that came for an event, and its time by the event's clock."""

    y: Target
    time_ms: int


class Outcome(NamedTuple):
    """What became known of an event."""

    state: LabelState
    y: Target | None = None
    time_ms: int | None = None
    """When the label came, or when the wait ends or ended."""
    late: Sequence[ReportedLabel] = ()


class PastEvent(NamedTuple):
    """One event of the audit trail."""

    stream: str
    time_ms: int
    timestamp: int
    """The timestamp of the user's record. An erasure covers the events up to its own time."""
    read_ms: int
    """When the relay stored the event. The audit retention counts from this time."""
    query: bytes
    answers: list[ServedAnswer]
    """The champion's answers. There are several if a crash had the event answered again."""
    outcome: Outcome


def past_events(
    entries: Sequence[NumberedEntry], block_times_ms: Mapping[int, int], progress: JoinProgress
) -> list[PastEvent]:
    """Returns the events in the order of arrival. `block_times_ms` is by the offset of a block."""
    default = parse_target(progress.job.options.get("default_label") or None)
    policy = LabelPolicy(progress.wait_ms or 0, default, progress.gaps)
    ordered, events = sorted(entries, key=lambda item: (item[1][1], item[0])), {}
    for of_stream, is_ambiguous in split_entries(
        ordered, policy.with_labels_as(msgspec.json.encode)
    ):
        arrivals = [item for item in of_stream if item[1][1] == EVENT]
        answers = _answers_by_event(of_stream, [number for number, _ in arrivals], block_times_ms)
        for number, (_, _, time_ms, timestamp, stream, query, _) in arrivals:
            outcome = Outcome("repeat")
            if number == arrivals[0][0]:
                outcome = _outcome(of_stream, answers[number], policy, progress, is_ambiguous)
            read_ms = block_times_ms[offset_of(number)]
            events[number] = PastEvent(
                stream, time_ms, timestamp, read_ms, query, answers[number], outcome
            )
    return [events[number] for number in sorted(events)]


def _answers_by_event(
    entries: Sequence[NumberedEntry], events: list[int], block_times_ms: Mapping[int, int]
) -> dict[int, list[ServedAnswer]]:
    """Assigns the answers of one id to the events that have this id.

    An answer names only its id, and is stored before its event if a caller posted that event. So
    repeated events take the answers in order. If the counts differ, each answer goes to the event
    that is nearest in time.
    """
    answers = list(_served_answers(entries))
    if len(answers) == len(events):
        return {event: [answer] for event, (_, answer) in zip(events, answers, strict=True)}
    by_event: dict[int, list[ServedAnswer]] = {event: [] for event in events}
    for number, answer in answers:
        time_ms = block_times_ms[offset_of(number)]
        _, _, nearest = min(
            (abs(block_times_ms[offset_of(event)] - time_ms), abs(event - number), event)
            for event in events
        )
        by_event[nearest].append(answer)
    return by_event


def _served_answers(entries: Sequence[NumberedEntry]) -> Iterator[tuple[int, ServedAnswer]]:
    for number, (*_, stored) in sorted(entries):
        if stored and not (answer := msgspec.json.decode(stored, type=ServedAnswer)).is_shadow:
            yield number, answer


def _outcome(
    entries: Sequence[NumberedEntry],
    answers: list[ServedAnswer],
    policy: LabelPolicy[Target],
    progress: JoinProgress,
    is_ambiguous: bool,
) -> Outcome:
    number, (_, _, event_ms, timestamp, *_) = entries[0]
    keeps_labels = policy.waits_to_the_end and number < progress.wait_changed_at
    in_time, late, has_refused = [], [], False
    for label_number, (_, kind, label_ms, label_timestamp, _, body, _) in entries:
        if kind == LABEL and body == REFUSED_LABEL:
            has_refused = True
        elif kind == LABEL:
            known_ms = label_time(event_ms, timestamp, label_ms, label_timestamp)
            label = ReportedLabel(msgspec.json.decode(body), known_ms)
            if keeps_labels or policy.is_in_time(event_ms, known_ms):
                in_time.append((label_ms, label_number, label))
            else:
                late.append(label)
    if in_time:
        return Outcome("labelled", *(max if policy.waits_to_the_end else min)(in_time)[2], late)
    end_ms, done = policy.end_of_wait(event_ms), progress.done
    states: dict[LabelState, bool] = {
        "blocked": any(answer.blocked for answer in answers),
        "refused": has_refused,
        "ambiguous": is_ambiguous,
        "waiting": event_ms > done.watermark or number >= done.settled,
        "gap": policy.is_left_out(event_ms),
        "missing": policy.default is None,
    }
    if state := next(filter(states.__getitem__, states), None):
        return Outcome(state, None, end_ms if state == "waiting" else None, late)
    return Outcome("default", policy.default, end_ms, late)
