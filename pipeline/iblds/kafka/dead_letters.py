"""A dead letter has the refused record's own key and value. Headers say where it was, and why."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from iblds.kafka.cluster import Cluster
from iblds.kafka.outbox import Outbox
from iblds.kafka.reading import read_to_end

# A record at the broker's size limit would pass it with our headers, so long values go in parts.
_PART_BYTES = 500_000
_LONGEST_KEY = 100_000
LONGEST_REASON = 1_000
_MOST_REASONS = 10
# The first group is kept: a field's name, or a limit. The rest differs from record to record.
_PARTICULARS = re.compile(
    r"""((?:feature|field|names|in) '[^']*'|\(\d+\))|b?'.*?'|b?".*?"|\d[\d,.]*"""
)


@dataclass(frozen=True)
class DeadLetter:
    consumer: str
    topic: str
    partition: int
    offset: int
    reason: str
    key: bytes | None
    value: bytes | None
    time_ms: int = 0


def send_dead_letter(outbox: Outbox, topic: str, letter: DeadLetter) -> None:
    value = letter.value
    starts = range(0, len(value or b" "), _PART_BYTES)
    for part, start in enumerate(starts, 1):
        facts = {
            "consumer": letter.consumer,
            "topic": letter.topic,
            "partition": letter.partition,
            "offset": letter.offset,
            "reason": letter.reason[:LONGEST_REASON],
            "part": part,
            "parts": len(starts),
        }
        headers = [(name, str(fact).encode(errors="replace")) for name, fact in facts.items()]
        key = letter.key and letter.key[:_LONGEST_KEY]
        outbox.send(topic, key, value and value[start : start + _PART_BYTES], headers=headers)


def read_dead_letters(cluster: Cluster) -> Iterator[DeadLetter]:
    """Each letter once, although a replay after a crash may have written it again."""
    topic = cluster.settings.dead_letters
    partitions = range(cluster.require(topic).partitions)
    incomplete: dict[tuple[str, str, int, int, str], dict[int, bytes | None]] = {}
    seen = set()
    for message in read_to_end(cluster, topic, partitions):
        headers = dict(message.headers() or ())
        facts = {k: v.decode(errors="replace") for k, v in headers.items() if isinstance(v, bytes)}
        try:
            place = facts["topic"], int(facts["partition"]), int(facts["offset"])
            identity = facts["consumer"], *place, facts["reason"]
            part, count = int(facts["part"]), int(facts["parts"])
        except (KeyError, ValueError):
            continue  # not written by us
        if identity in seen:
            continue
        parts = incomplete.setdefault(identity, {})
        parts[part] = message.value()
        if len(parts) == count:
            seen.add(identity)
            del incomplete[identity]
            whole = b"".join(parts[at] or b"" for at in sorted(parts))
            value = whole if count > 1 else message.value()
            yield DeadLetter(*identity, message.key(), value, message.timestamp()[1])


def kind_of_reason(reason: str) -> str:
    return _PARTICULARS.sub(lambda found: found[1] or "…", reason)


def count_reasons(reasons: Iterable[str]) -> dict[str, int]:
    """The most frequent kinds, and the rest as one."""
    kinds = Counter(map(kind_of_reason, reasons))
    counts = dict(kinds.most_common(_MOST_REASONS))
    others = kinds.total() - sum(counts.values())
    return counts | ({"other reasons": others} if others else {})
