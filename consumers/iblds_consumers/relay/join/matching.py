"""Decides which examples, if any, the entries of one id produce in a step of the join.

The join derives each id's state from its entries and the `JoinBounds`, and stores no flags. So a
join that has lost its local store resumes from the pending topic and its last bounds.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import msgspec

from iblds.job.entries import ANSWER, EVENT, LABEL, MAX_ANSWER_BYTES, REFUSED_LABEL, Entry
from iblds.job.policy import LabelPolicy, TimedLabel, label_time
from iblds.job.streams import split_by_stream
from iblds_consumers.relay.join.answers import is_blocked, is_of_champion, learner_of, weighted
from iblds_consumers.relay.join.bounds import NEVER, JoinBounds
from iblds_consumers.relay.join.erasures import ErasureFilter
from iblds_consumers.relay.join.label_chance import LabelChance
from iblds_consumers.relay.join.provisional import ProvisionalEncoder, changed_label

NumberedEntry: TypeAlias = tuple[int, Entry]
"""An entry's sequence number in its pending partition, and the entry."""


OutgoingExample: TypeAlias = tuple[int, str, bytes]
"""An event's time, its stream, and a message for the examples topic."""


class _Answers(NamedTuple):
    """The answers that an event has got."""

    of_learners: list[bytes]
    """The first answer of each learner."""
    earlier_count: int
    """How many of those an earlier step has seen."""
    served: bytes
    """The champion's answer, or empty if there is none yet."""
    served_number: int


class _Labels(NamedTuple):
    """The labels that came in time for an event."""

    valid: list[TimedLabel[bytes]]
    known_times: dict[int, int]
    """By the number of a label's entry, its time by the event's clock."""
    is_last_refused: bool = False
    has_earlier: bool = False
    """Whether an earlier step has seen one of them."""


_NO_LABELS = _Labels([], {})


class Matcher:
    """Matches each id's event with its labels and answers, in the step from `before` to `after`."""

    def __init__(
        self,
        policy: LabelPolicy[bytes],
        before: JoinBounds,
        after: JoinBounds,
        counts: Counter[str],
        erasures: ErasureFilter,
        wait_changed_at: int,
        label_chance: LabelChance,
        *,
        clock_ms: int,
        is_history: bool,
    ) -> None:
        self._provisional = ProvisionalEncoder(policy, clock_ms)
        self._wait_changed_at, self._is_history = wait_changed_at, is_history
        self._policy, self._erasures, self._label_chance = policy, erasures, label_chance
        self._before, self._after, self._counts = before, after, counts

    def settle_streams(
        self, entries: Sequence[NumberedEntry], event_ms: int
    ) -> Iterator[OutgoingExample]:
        """Settles those streams of one id whose first event has this time."""
        for of_stream, is_ambiguous in split_entries(entries, self._policy):
            if of_stream[0][1][2] == event_ms:
                yield from self.settle(of_stream, is_ambiguous=is_ambiguous)

    def settle(
        self, entries: Sequence[NumberedEntry], *, is_ambiguous: bool = False
    ) -> list[OutgoingExample]:
        """Updates the counts for one id, and returns the examples or late answers that are due.

        `entries` are the id's visible entries, sorted by kind and then by number. The first one
        must be an event.
        """
        before, after, policy = self._before, self._after, self._policy
        number, (_, _, time, timestamp, stream, query, _) = entries[0]
        was_over = time <= before.watermark and number < before.settled
        is_over = time <= after.watermark and number < after.settled
        labels = self._read_labels(entries, was_over, is_over) if len(entries) > 1 else _NO_LABELS
        answers = self._read_answers(entries)
        query = weighted(query, answers.served)
        is_ambiguous = is_ambiguous and not labels.valid

        if policy.waits_to_the_end and not is_over:
            if labels.is_last_refused or is_ambiguous:
                return []
            first_number = self._first_example_number(number, answers)
            return self._provisional_examples(entries[0], query, first_number, labels)
        if is_blocked(answers.served) and not labels.valid:
            if is_over and not was_over:
                self._counts["blocked_events"] += 1
            return []
        if (resolved := policy.resolve(time, labels.valid)) is None:
            self._counts["expired_events"] += is_over and not was_over
            return []
        was_learned = was_over if policy.waits_to_the_end else labels.has_earlier
        if outcome := self._why_left_out(time, timestamp, stream, query, labels, is_ambiguous):
            self._counts[outcome] += not was_learned
            return []
        label, labelled_ms = resolved
        if was_learned:
            late = answers.of_learners[answers.earlier_count :]
            return [(time, stream, _late_answer(query, label, late))] if late else []
        self._counts["labelled_examples" if labels.valid else "default_examples"] += 1
        timed = b'%b,"time_ms":%d,"labelled_ms":%d}' % (query[:-1], time, labelled_ms)
        if self._is_history and not answers.of_learners:
            timed = timed[:-1] + b',"is_history":true}'
        return [(time, stream, _with_label(timed, label, answers.of_learners))]

    def _read_labels(
        self, entries: Sequence[NumberedEntry], was_over: bool, is_over: bool
    ) -> _Labels:
        """Returns the labels that came in time, and counts the new labels and repeated events."""
        policy, counts, visible = self._policy, self._counts, self._before.visible
        number, (_, _, time, timestamp, _, _, _) = entries[0]
        keeps_labels = policy.waits_to_the_end and number < self._wait_changed_at
        may_excuse = policy.waits_to_the_end and not keeps_labels and not was_over
        valid: list[TimedLabel[bytes]] = []
        last_written, known_times, has_earlier = (NEVER, 0, b""), {}, False
        for entry_number, (_, kind, label_ms, label_timestamp, _, body, _) in entries[1:]:
            is_new = number >= visible or entry_number >= visible
            if kind == EVENT:
                counts["repeated_events"] += is_new
            if kind != LABEL:
                continue
            known_ms = label_time(time, timestamp, label_ms, label_timestamp)
            is_in_time = not (is_new and was_over) and (
                keeps_labels or policy.is_in_time(time, known_ms)
            )
            # Until the wait ends, a gap may be found that excuses a label's delay.
            if may_excuse and known_ms > time + policy.wait_ms:
                counts["undecided_labels"] += is_new - is_over
                is_new = is_over
            if not is_in_time:
                is_repeat = any(body == earlier for _, _, earlier in valid)
                counts["repeated_labels" if is_repeat else "late_labels"] += is_new
                continue
            counts["repeated_labels" if valid else "joined_labels"] += is_new
            counts["changed_labels"] += is_new and bool(valid) and body != valid[0][-1]
            last_written = max(last_written, (label_timestamp, entry_number, body))
            if body != REFUSED_LABEL:
                valid.append((label_ms, entry_number, body))
                known_times[entry_number] = known_ms
            has_earlier |= not is_new
        return _Labels(valid, known_times, last_written[-1] == REFUSED_LABEL, has_earlier)

    def _read_answers(self, entries: Sequence[NumberedEntry]) -> _Answers:
        """Returns the event's answers. In a job that blocks, it notes the chance of a label."""
        number, (_, _, time, _, _, _, answer) = entries[0]
        policy, visible = self._policy, self._before.visible
        of_learners, earlier_count = ([answer], 1) if answer else ([], 0)
        served, served_number = answer if answer and is_of_champion(answer) else b"", number
        for entry_number, (_, kind, _, _, _, _, answer) in entries[1:]:
            if kind != ANSWER or not answer:
                continue
            if learner_of(answer) not in map(learner_of, of_learners):
                of_learners.append(answer)
                earlier_count += number < visible and entry_number < visible
            # A crash may have an event answered twice, and either answer may block it.
            if is_of_champion(answer) and (not served or is_blocked(answer)):
                served, served_number = answer, served_number if served else entry_number
        if (
            policy.is_blocking
            and policy.default
            and served
            and max(number, served_number) >= visible
        ):
            self._label_chance.add(time, served, policy.default)
        return _Answers(of_learners, earlier_count, served, served_number)

    def _why_left_out(
        self,
        time: int,
        timestamp: int,
        stream: str,
        query: bytes,
        labels: _Labels,
        is_ambiguous: bool,
    ) -> str | None:
        """Returns the count that takes an event which must not be learned, or else None."""
        if self._policy.gaps and self._policy.is_left_out(time):
            return "incomplete_events"
        if labels.is_last_refused:
            return "refused_label_events"
        if is_ambiguous:
            return "ambiguous_events"
        return "erased_events" if self._is_erased(stream, timestamp, query) else None

    def _first_example_number(self, number: int, answers: _Answers) -> int:
        """Returns the entry that makes an event's first provisional example due, or -1 for none."""
        if is_blocked(answers.served):
            return -1
        if not self._policy.is_blocking or self._is_history:
            return number
        return answers.served_number if answers.served else -1

    def _provisional_examples(
        self, event: NumberedEntry, query: bytes, number: int, labels: _Labels
    ) -> list[OutgoingExample]:
        """Returns what is new about a waiting event.

        The event is followed at once by the label that it has, so a backlog hides no label.
        """
        (_, (_, _, time, timestamp, stream, _, _)), policy = event, self._policy
        first_new, encoder = self._before.announced, self._provisional
        if (
            self._after.announced == first_new
            or time <= self._after.watermark
            or (policy.gaps and policy.is_left_out(time))
            or encoder.is_off_the_clock(time, timestamp)
            or self._is_erased(stream, timestamp, query)
        ):
            return []
        examples = [(time, stream, encoder.first(query, time))] if number >= first_new else []
        if label := changed_label(labels.valid, policy.default, 0 if examples else first_new):
            _, label_number, body = label
            report = encoder.report(query, time, body, labels.known_times[label_number])
            examples.append((time, stream, report))
        return examples

    def _is_erased(self, stream: str, timestamp: int, query: bytes) -> bool:
        return timestamp <= self._erasures.latest_ms and self._erasures.is_erased(
            stream, timestamp, query
        )


def split_entries(
    entries: Sequence[NumberedEntry], policy: LabelPolicy[bytes]
) -> Iterator[tuple[list[NumberedEntry], bool]]:
    """Yields the entries of each stream that has an event, and whether its label is ambiguous."""
    headers = [
        (kind, stream, time, timestamp) for _, (_, kind, time, timestamp, stream, _, _) in entries
    ]
    for indexes, is_ambiguous in split_by_stream(headers, policy):
        if headers[indexes[0]][0] == EVENT:
            yield [entries[index] for index in indexes], is_ambiguous


def _late_answer(query: bytes, label: bytes, answers: list[bytes]) -> bytes:
    """Returns the message that has answers scored whose event has already been learned."""
    fields = msgspec.json.decode(query)
    header = msgspec.json.encode({k: fields[k] for k in ("id", "weight") if k in fields})
    return _with_label(header, label, answers)


def _with_label(message: bytes, label: bytes, answers: list[bytes]) -> bytes:
    """Appends the label and the answers to a JSON object, without parsing its features again."""
    if not answers:
        return b'%b,"y":%b}' % (message[:-1], label)
    fits = len(answers) > 1 and sum(map(len, answers)) < MAX_ANSWER_BYTES
    others = b',"also_served":[%b]' % b",".join(answers[1:]) if fits else b""
    return b'%b,"y":%b,"served":%b%b}' % (message[:-1], label, answers[0], others)
