"""Invents fridges: last month's readings of one as a table, and a day of ten as events."""

import csv
import json
import math
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

chance = random.Random(0)
STEP, NOW = timedelta(minutes=10), datetime.now(UTC).replace(microsecond=0)


def readings(device: str, days: int, until: datetime) -> Iterator[dict[str, object]]:
    """A fridge follows the room slowly, and warms up while its door is open."""
    temp = 5.0
    for steps_left in range(days * 144, 0, -1):
        time = until - steps_left * STEP
        room = 21 + 5 * math.sin((time.hour + time.minute / 60) / 24 * math.tau)
        is_open = chance.random() < 0.1
        reading = {"id": f"{device}-{steps_left}", "device": device, "time": time.isoformat()}
        yield reading | {"room": round(room, 1), "open": is_open, "temp": round(temp, 2)}
        temp += 0.3 * (room / 4 - temp) + 2 * is_open + chance.gauss(0, 0.1)


with Path("history.csv").open("w", newline="") as file:
    rows = list(readings("fridge-0", 30, NOW - timedelta(days=1)))
    table = csv.DictWriter(file, list(rows[0]))
    table.writeheader()
    table.writerows(rows)

fleet = zip(*(readings(f"fridge-{number}", 1, NOW) for number in range(1, 11)), strict=True)
Path("readings.jsonl").write_text("".join(f"{json.dumps(r)}\n" for own in fleet for r in own))
