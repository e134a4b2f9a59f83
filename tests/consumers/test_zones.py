"""Events with the local times of several zones each wait their full time."""

import pytest

from iblds.core.values import hash_id
from iblds.job.entries import EVENT
from iblds_consumers.relay.join.zones import note_zones
from tests.consumers.relays import Relay, label

HOUR = 3_600_000


def send(relay, id, hours_behind):
    stamp = relay.wall_clock_ms
    entry = hash_id(id), EVENT, stamp - hours_behind * HOUR, stamp, "s", b'{"id":%d,"x":{}}' % id
    note_zones(relay.zones, [(*entry, None)])
    relay.take((*entry, None)).idle(25)


@pytest.mark.parametrize("hours_behind", [2, 8])
@pytest.mark.parametrize("has_run", [False, True])
def test_an_eastern_event_does_not_end_the_wait_of_a_western_one(hours_behind, has_run):
    relay = Relay(wait=3 * HOUR)
    if has_run:
        send(relay, 0, 0)
    send(relay, 1, hours_behind)
    send(relay, 2, hours_behind)
    send(relay, 3, 0)
    relay.wall_clock_ms += 5 * HOUR // 2
    assert relay.idle().learned == []
    relay.take(label(1, relay.wall_clock_ms - hours_behind * HOUR))
    relay.wall_clock_ms += HOUR
    assert sorted(relay.idle().learned)[has_run:] == [(1, True), (2, False), (3, False)]
