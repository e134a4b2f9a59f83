"""Decides which examples, if any, the entries of one id produce in a step of the join.

The join derives each id's state from its entries and the `JoinBounds`, and stores no flags. So a
join that has lost its local store resumes from the pending topic and its last bounds.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import msgspec

from iblds.job.entries import EVENT, LABEL, MAX_ANSWER_BYTES, REFUSED_LABEL, Entry
from iblds.job.policy import LabelPolicy, TimedLabel, label_time
from iblds.job.streams import split_by_stream
from iblds_consumers.relay.join.answers import is_blocked, is_of_champion, learner_of, weighted
from iblds_consumers.relay.join.erasures import ErasureFilter
from iblds_consumers.relay.join.provisional import ProvisionalEncoder, changed_label

NumberedEntry: TypeAlias = tuple[int, Entry]
"""An entry's sequence number in its pending partition, and the entry."""
NEVER = -(2**62)


class JoinBounds(NamedTuple):
    """The bounds that define how far a join has come. No bound ever decreases."""

    visible: int = 0
    """The join sees only the entries whose number is below this."""
    settled: int = 0
    """For events numbered below this, the labels that were sent at the same time have been read."""
    watermark: int = NEVER
    """A settled event has finished its wait if its time is at or before the watermark."""
    announced: int = 0
    """The entries numbered below this have had their provisional examples, if any were due."""


OutgoingExample: TypeAlias = tuple[int, str, bytes]
"""An event's time, its stream, and a message for the examples topic."""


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
        *,
        clock_ms: int,
        is_history: bool,
    ) -> None:
        self._provisional = ProvisionalEncoder(policy, clock_ms)
        self._wait_changed_at, self._is_history = wait_changed_at, is_history
        self._policy, self._erasures = policy, erasures
        self._before, self._after, self._counts = before, after, counts

    def settle_streams(
        self, entries: Sequence[NumberedEntry], event_ms: int
    ) -> Iterator[OutgoingExample]:
        """Settles those streams of one id whose first event has this time."""
        for own, is_ambiguous in split_entries(entries, self._policy):
            if own[0][1][2] == event_ms:
                yield from self.settle(own, is_ambiguous=is_ambiguous)

    def settle(
        self, entries: Sequence[NumberedEntry], *, is_ambiguous: bool = False
    ) -> list[OutgoingExample]:
        """Updates the counts for one id, and returns the examples or late answers that are due.

        `entries` are the id's visible entries, sorted by kind and then by number. The first one
        must be an event.
        """
        (visible, settled, watermark, _), after, policy = self._before, self._after, self._policy
        number, (_, _, time, stamp, stream, query, answer) = entries[0]
        was_over = time <= watermark and number < settled
        is_over = time <= after.watermark and number < after.settled
        keeps_labels = policy.waits_to_the_end and number < self._wait_changed_at
        may_excuse = policy.waits_to_the_end and not keeps_labels
        labels: list[TimedLabel[bytes]] = []
        last_written, known_times = (NEVER, 0, b""), {}
        had_label, answers, sent_answer_count = False, [answer] if answer else [], int(bool(answer))
        served = answer if answer and is_of_champion(answer) else b""
        served_number = number
        for entry_number, (_, kind, label_ms, label_stamp, _, body, new_answer) in entries[1:]:
            is_new = number >= visible or entry_number >= visible
            if kind == EVENT:
                self._counts["repeated_events"] += is_new
            elif kind != LABEL:
                if new_answer and learner_of(new_answer) not in map(learner_of, answers):
                    answers.append(new_answer)
                    sent_answer_count += not is_new
                # A crash may have an event answered twice, and either answer may block it.
                is_served = new_answer and is_of_champion(new_answer)
                if new_answer and is_served and (not served or is_blocked(new_answer)):
                    served, served_number = new_answer, served_number if served else entry_number
            else:
                known_ms, counts = label_time(time, stamp, label_ms, label_stamp), self._counts
                is_in_time = not (is_new and was_over) and (
                    keeps_labels or policy.is_in_time(time, known_ms)
                )
                # Until the wait ends, a gap may be found that excuses a label's delay.
                if known_ms > time + policy.wait_ms and may_excuse and not was_over:
                    counts["undecided_labels"] += is_new - is_over
                    is_new = is_over
                if not is_in_time:
                    is_repeat = any(body == own for _, _, own in labels)
                    counts["repeated_labels" if is_repeat else "late_labels"] += is_new
                    continue
                counts["repeated_labels" if labels else "joined_labels"] += is_new
                counts["changed_labels"] += is_new and bool(labels) and body != labels[0][-1]
                last_written = max(last_written, (label_stamp, entry_number, body))
                if body != REFUSED_LABEL:
                    labels.append((label_ms, entry_number, body))
                    known_times[entry_number] = known_ms
                had_label |= not is_new

        is_unlabelled_block = is_blocked(served) and not labels
        query = weighted(query, served)
        if policy.waits_to_the_end and not is_over:
            if last_written[-1] == REFUSED_LABEL or (is_ambiguous and not labels):
                return []
            first_number = self._first_example_number(number, served, served_number)
            return self._provisional_examples(entries[0], query, first_number, labels, known_times)
        if is_unlabelled_block and is_over and not was_over:
            self._counts["blocked_events"] += 1
        if is_unlabelled_block:
            return []
        if (resolved := policy.resolve(time, labels)) is None:
            self._counts["expired_events"] += is_over and not was_over
            return []
        label, labelled_ms = resolved
        was_learned = was_over if policy.waits_to_the_end else had_label
        if policy.gaps and policy.is_left_out(time):
            self._counts["incomplete_events"] += not was_learned
            return []
        if last_written[-1] == REFUSED_LABEL:
            self._counts["refused_label_events"] += not was_learned
            return []
        if is_ambiguous and not labels:
            self._counts["ambiguous_events"] += not was_learned
            return []
        if self._is_erased(stream, stamp, query):
            self._counts["erased_events"] += not was_learned
            return []
        if not was_learned:
            self._counts["labelled_examples" if labels else "default_examples"] += 1
            timed = b'%b,"time_ms":%d,"labelled_ms":%d}' % (query[:-1], time, labelled_ms)
            if self._is_history and not answers:
                timed = timed[:-1] + b',"is_history":true}'
            return [(time, stream, _with_label(timed, label, answers))]
        if answers := answers[sent_answer_count:]:
            fields = msgspec.json.decode(query)
            header = msgspec.json.encode({k: fields[k] for k in ("id", "weight") if k in fields})
            return [(time, stream, _with_label(header, label, answers))]
        return []

    def _first_example_number(self, number: int, served: bytes, served_number: int) -> int:
        """Returns the entry that makes an event's first provisional example due, or -1 for none."""
        if is_blocked(served):
            return -1
        if not self._policy.is_blocking or self._is_history:
            return number
        return served_number if served else -1

    def _provisional_examples(
        self,
        event: NumberedEntry,
        query: bytes,
        number: int,
        labels: list[TimedLabel[bytes]],
        known_times: dict[int, int],
    ) -> list[OutgoingExample]:
        """Returns what is new about a waiting event. `known_times` are the labels', by its clock.

        The event is followed at once by the label that it has, so a backlog hides no label.
        """
        (_, (_, _, time, stamp, stream, _, _)), policy = event, self._policy
        first_new, encoder = self._before.announced, self._provisional
        if (
            self._after.announced == first_new
            or time <= self._after.watermark
            or (policy.gaps and policy.is_left_out(time))
            or encoder.is_off_the_clock(time, stamp)
            or self._is_erased(stream, stamp, query)
        ):
            return []
        examples = [(time, stream, encoder.first(query, time))] if number >= first_new else []
        if label := changed_label(labels, policy.default, 0 if examples else first_new):
            _, label_number, body = label
            report = encoder.report(query, time, body, known_times[label_number])
            examples.append((time, stream, report))
        return examples

    def _is_erased(self, stream: str, stamp: int, query: bytes) -> bool:
        return stamp <= self._erasures.latest_ms and self._erasures.is_erased(stream, stamp, query)


def split_entries(
    entries: Sequence[NumberedEntry], policy: LabelPolicy[bytes]
) -> Iterator[tuple[list[NumberedEntry], bool]]:
    """Yields the entries of each stream that has an event, and whether its label is ambiguous."""
    headers = [(kind, stream, time, stamp) for _, (_, kind, time, stamp, stream, _, _) in entries]
    for indexes, is_ambiguous in split_by_stream(headers, policy):
        if headers[indexes[0]][0] == EVENT:
            yield [entries[index] for index in indexes], is_ambiguous


def _with_label(message: bytes, label: bytes, answers: list[bytes]) -> bytes:
    """Appends the label and the answers to a JSON object, without parsing its features again."""
    if not answers:
        return b'%b,"y":%b}' % (message[:-1], label)
    fits = len(answers) > 1 and sum(map(len, answers)) < MAX_ANSWER_BYTES
    others = b',"also_served":[%b]' % b",".join(answers[1:]) if fits else b""
    return b'%b,"y":%b,"served":%b%b}' % (message[:-1], label, answers[0], others)
