"""Finds the moving threshold that flags about a given number of events in each period.

An event is flagged if its score ranks among the highest of the last two periods. The rank that is
needed tightens while the last period has had too many flags, and loosens while it has had too few.
"""

import re
from bisect import insort
from heapq import heappush, heappushpop
from math import inf, nextafter
from typing import NamedTuple

import msgspec

from iblds.core.times import parse_duration_seconds
from iblds.errors import SettingsError, quoted

_MAX_FLAGS, _MAX_PERIOD_SECONDS = 10**9, 366 * 86_400
_SLOTS_PER_PERIOD, _PERIODS = 48, 2
# No period has more flags than the budget and this share of it, or two more if that is more.
_OVERDRAFT, _MIN_OVERDRAFT = 0.4, 2
_MAX_LOOSENING = 2
# A larger budget ranks a sample of the events, which bounds its state.
_MAX_RANKED = 200
# Scores are lowered by up to this share, so that only as many equal ones are flagged as fit.
_TIE_BREAK = 1e-10
# After this many consecutive events from over a period ago, the newest time is taken to be wrong.
_MAX_EVENTS_BEHIND = 100
_GOLDEN_RATIO, _SILVER_RATIO = 0.6180339887498949, 0.4142135623730951
_UNITS = {"second": "s", "minute": "m", "hour": "h", "day": "d", "week": "w"}


class FlagRate(NamedTuple):
    """A number of flags in a period."""

    flags: int
    period_ms: int

    @classmethod
    def parse(cls, text: str) -> "FlagRate":
        if parts := re.fullmatch(r"\s*([0-9]{1,10})\s*/\s*([0-9.]*)\s*(.*[a-z])\s*", text.lower()):
            unit = _UNITS.get(parts[3].removesuffix("s"), parts[3])
            seconds = parse_duration_seconds((parts[2] or "1") + unit) or 0
            if 1 <= int(parts[1]) <= _MAX_FLAGS and 1 <= seconds <= _MAX_PERIOD_SECONDS:
                return cls(int(parts[1]), round(seconds * 1_000))
        raise SettingsError(
            "--budget must be a whole number of flags in a period of a second to a year, such as "
            f"50/d or 10/15m, not {quoted(text)}"
        )


class Slot(msgspec.Struct, array_like=True):
    """A 48th of a period: its number, its flags, and a heap of its scores that may still matter."""

    number: int
    flags: int = 0
    scores: list[float] = []


class BudgetState(msgspec.Struct):
    """What a budget remembers. It is valid for one rate and one unit of the scores."""

    rate: FlagRate
    value_field: str | None = None
    events: int = 0
    first_slot: int = 0
    skipped_slots: int = 0
    """A slot's number is that of its time, less the whole periods that had no event."""
    events_behind: int = 0
    slots: list[Slot] = []


class Budget:
    """Gives each event its threshold. The result depends only on the scores and their times."""

    def __init__(self, state: BudgetState) -> None:
        self.state, flags = state, state.rate.flags
        self._sampled = min(_MAX_RANKED / flags, 1)
        self._overdraft = max(int(_OVERDRAFT * flags), _MIN_OVERDRAFT)
        self._kept = int(_MAX_LOOSENING * _PERIODS * flags * self._sampled) + 1
        self._refresh()

    def threshold(self, score: float) -> float:
        """Returns the threshold for a score at the present time, and changes nothing."""
        events, best = self.state.events, self._best
        # The rank is rounded up or down in a fixed sequence, so that it has no bias.
        rank = int(self._rank + events * _SILVER_RATIO % 1)
        if not rank:
            return max(best[-1] if best else 0.0, nextafter(score, inf))
        return best[-rank] / self._tie_break(events) if rank <= len(best) else 0.0

    def spend(self, score: float, time_ms: int, minimum: float = 0.0) -> float:
        """Counts an event, and returns its threshold, which is at least `minimum`."""
        state = self.state
        number = time_ms * _SLOTS_PER_PERIOD // state.rate.period_ms - state.skipped_slots
        if state.events_behind or not state.slots or number != state.slots[-1].number:
            self._move_to(number)
        slot, threshold = state.slots[-1], max(self.threshold(score), minimum)
        if score >= threshold:
            slot.flags += 1
            self._flags += 1
            self._update_rank()
        if self._sampled == 1 or state.events * _GOLDEN_RATIO % 1 < self._sampled:
            self._remember(slot, score * self._tie_break(state.events))
        state.events += 1
        return threshold

    @staticmethod
    def _tie_break(events: int) -> float:
        return 1 - events * _GOLDEN_RATIO * _SILVER_RATIO % 1 * _TIE_BREAK

    def _remember(self, slot: Slot, score: float) -> None:
        (heappush if len(slot.scores) < self._kept else heappushpop)(slot.scores, score)
        if len(best := self._best) < self._kept or score > best[0]:
            insort(best, score)
            del best[: -self._kept]

    def _move_to(self, number: int) -> None:
        """Starts a slot. A pause of whole periods, such as a weekend, ages no score."""
        state = self.state
        if not state.slots:
            state.first_slot, state.slots = number, [Slot(number)]
        last = state.slots[-1].number
        state.events_behind = (state.events_behind + 1) * (number < last - _SLOTS_PER_PERIOD)
        if number > last or state.events_behind >= _MAX_EVENTS_BEHIND:
            step = (number - last - 1) % _SLOTS_PER_PERIOD + 1
            state.skipped_slots, state.events_behind = state.skipped_slots + number - last - step, 0
            oldest = last + step - _PERIODS * _SLOTS_PER_PERIOD
            state.slots = [slot for slot in state.slots if slot.number >= oldest]
            state.slots.append(Slot(last + step))
            self._refresh()

    def _refresh(self) -> None:
        """Finds the highest scores, and drops each that enough newer scores exceed."""
        slots, best = self.state.slots, list[float]()
        for slot in reversed(slots):
            if len(best) == self._kept:
                slot.scores = sorted(score for score in slot.scores if score > best[0])
            best = sorted(best + slot.scores)[-self._kept :]
        now = slots[-1].number if slots else self.state.first_slot
        self._best = best
        self._flags = sum(slot.flags for slot in slots if slot.number > now - _SLOTS_PER_PERIOD)
        self._periods_seen = (now - self.state.first_slot + 0.5) / _SLOTS_PER_PERIOD
        self._update_rank()

    def _update_rank(self) -> None:
        flags = self.state.rate.flags
        room = flags * min(self._periods_seen, 1) + self._overdraft - self._flags
        loosening = min(max(room / self._overdraft, 0), _MAX_LOOSENING)
        self._rank = loosening * flags * self._sampled * min(self._periods_seen, _PERIODS)
