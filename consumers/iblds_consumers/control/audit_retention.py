"""Records the retention of a job's audit trail, and sets that of the topics it needs."""

from typing import NamedTuple

from iblds.kafka.cluster import Cluster
from iblds.kafka.topic_settings import retention_of, try_to_set
from iblds.kafka.topics import HISTORY_RETENTION_MS, METRICS, RELAY
from iblds_consumers.runtime.group.discovery import consumers_with_changelogs
from iblds_consumers.runtime.state.metadata import AUDIT_RETENTION, MetadataStore

_DAY_MS = 86_400_000
# The default covers all of the last calendar month, and is longer than the default label wait.
_DEFAULT_RETENTION_MS = 62 * _DAY_MS


class _RetentionRule(NamedTuple):
    """How a topic's retention follows from that of the audit trail."""

    margin_ms: int
    floor_ms: int = 0
    """A shorter trail does not lower the retention below this."""
    created_ms: int | None = None

    def values_after(self, earlier_ms: int | None) -> set[int | None]:
        """Returns the values that iblds may have set, given the trail's retention until now."""
        if earlier_ms is None:
            return {self.created_ms}
        needed_ms = earlier_ms + self.margin_ms
        return {self.created_ms, needed_ms, max(needed_ms, self.floor_ms)}


# The margin is two days, since a replay starts up to a day before the answer that it explains, or
# earlier if the learner was behind.
_EXAMPLES = _RetentionRule(2 * _DAY_MS, 7 * _DAY_MS)
_HISTORY = _RetentionRule(2 * _DAY_MS, HISTORY_RETENTION_MS, HISTORY_RETENTION_MS)
_PAST_IDS = _RetentionRule(365 * _DAY_MS)


def apply_retention(cluster: Cluster, wanted_ms: int | None) -> list[str]:
    """Sets the job's retention, or with None keeps it. Returns advice on topics that lack it."""
    names, metadata = cluster.settings, MetadataStore.writable(cluster)
    metadata.catch_up()
    earlier_ms = metadata.read(AUDIT_RETENTION)
    if wanted_ms is None:
        wanted_ms = _DEFAULT_RETENTION_MS if earlier_ms is None else earlier_ms
    if wanted_ms != earlier_ms:  # first, so that a learner that starts meanwhile finds it
        metadata.write(AUDIT_RETENTION, wanted_ms)
        metadata.flush()
    learners = set(consumers_with_changelogs(cluster)) - {METRICS, RELAY}
    advice = _set_retention(cluster, names.examples, _EXAMPLES, wanted_ms, earlier_ms)
    advice += _set_retention(cluster, names.past_ids, _PAST_IDS, wanted_ms, earlier_ms)
    for learner in sorted(learners):
        advice += apply_history_retention(cluster, learner, wanted_ms, earlier_ms)
    return advice


def apply_history_retention(
    cluster: Cluster, learner: str, wanted_ms: int, earlier_ms: int | None = None
) -> list[str]:
    return _set_retention(
        cluster, cluster.settings.history(learner), _HISTORY, wanted_ms, earlier_ms
    )


def _set_retention(
    cluster: Cluster, topic: str, rule: _RetentionRule, wanted_ms: int, earlier_ms: int | None
) -> list[str]:
    """Changes a topic's retention, unless it is the user's topic or the user has chosen it.

    The broker's default is only ever raised.
    """
    if cluster.is_embedded or not (wanted_ms or earlier_ms) or not cluster.has_topic(topic):
        return []
    if (retention := retention_of(cluster, topic)) is None:
        return []
    (kept_ms, is_chosen), needed_ms = retention, wanted_ms + rule.margin_ms
    is_short = wanted_ms > 0 and 0 <= kept_ms < needed_ms
    is_ours = kept_ms in rule.values_after(earlier_ms) if is_chosen else is_short
    new_ms = max(needed_ms, min(rule.floor_ms, kept_ms))
    is_due = is_ours and new_ms != kept_ms and topic != cluster.settings.examples_topic
    if is_due and try_to_set(cluster, topic, "retention.ms", str(new_ms)):
        return []
    advice = (
        f"{topic} keeps its records for {kept_ms / _DAY_MS:.3g} days, so `iblds explain` cannot "
        f"reach as far back as --audit-retention: set its retention.ms to {needed_ms}"
    )
    return [advice] * is_short
