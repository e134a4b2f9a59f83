"""Decides whether a learner is the champion, which answers queries, and at which offset it starts.

The first learner is the champion until another is promoted. The old champion then records where it
stopped, and the new champion waits briefly for that position.
"""

import logging
import time

from confluent_kafka import OFFSET_BEGINNING

from iblds_consumers.contract import may_be_same_topic
from iblds_consumers.runtime.queries.budgets import BudgetStore
from iblds_consumers.runtime.state.metadata import (
    CHAMPION,
    Champion,
    MetadataStore,
    Position,
    position_key,
)

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.02
_HANDOVER_TIMEOUT_SECONDS = 2


class ChampionState:
    """Tracks which learner is the champion, and the champion's positions and budgets."""

    def __init__(self, metadata: MetadataStore, group: str, name: str, *, is_shadow: bool) -> None:
        """All learners share the consumer `group`, so each resumes where the last one stopped."""
        self._metadata, self.group, self._name = metadata, group, name
        self._champion = Champion("" if is_shadow else name, 0)
        self._next_poll = self._handover_deadline = 0.0
        self.budgets = BudgetStore(metadata)

    @property
    def is_champion(self) -> bool:
        return self._champion.name == self._name

    def has_changed(self, *, is_urgent: bool) -> bool:
        """Returns whether there was a new promotion.

        The metadata store is polled at intervals, or at once if `is_urgent`.
        """
        if (now := time.monotonic()) < self._next_poll and not is_urgent:
            return False
        self._next_poll = now + _POLL_INTERVAL_SECONDS
        self._metadata.follow()
        champion = self._metadata.read(CHAMPION) or self._champion
        if champion == self._champion:
            return False
        self._champion, self._handover_deadline = champion, now + _HANDOVER_TIMEOUT_SECONDS
        role = "champion" if self.is_champion else "shadow"
        log.info("role changed", extra={"role": role, "champion": champion.name})
        return True

    def start_offset(self, partition: int, topic_id: str) -> int | None:
        """Returns the offset to start answering at, or None while the handover is pending."""
        stored = self._metadata.read(position_key(self.group, partition))
        is_handed_over = (stored.term if stored else 0) >= self._champion.term
        if not is_handed_over and time.monotonic() < self._handover_deadline:
            return None
        is_usable = stored and may_be_same_topic(stored.topic_id, topic_id)
        return stored.offset if stored and is_usable else OFFSET_BEGINNING

    def save_position(self, partition: int, topic_id: str, offset: int) -> None:
        """Stores an offset before which all answers are delivered."""
        key = position_key(self.group, partition)
        position = Position(topic_id, offset, self._champion.term, self._name)
        if self._metadata.read(key) != position:
            self._metadata.write(key, position)
