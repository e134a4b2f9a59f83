"""`python -m benchmarks [SECTION]...` prints Markdown tables and saves them in build/bench."""

import sys
from importlib import import_module

from benchmarks.common import DATA, EVENTS, OUTPUT

SECTIONS = (
    "real_streams",
    "tables",
    "table_speeds",
    "backtests",
    "handbook",
    "backtest_cost",
    "updates",
    "ensembles",
    "synthetic_streams",
    "alarms",
    "library",
    "indexes",
    "start_up",
    "workers",
    "state_traffic",
    "fleet",
    "relay",
    "entities",
    "services",
    "decisions",
    "audit",
)
_REQUIRED_DATA = {
    "real_streams": DATA / "drift",
    "tables": DATA / "drift",
    "table_speeds": DATA / "drift",
    "backtests": EVENTS,
    "handbook": EVENTS / "handbook.parquet",
    "backtest_cost": EVENTS / "handbook.parquet",
    "decisions": EVENTS / "handbook.parquet",
    "ensembles": DATA / "drift",
    "library": DATA / "drift",
    "workers": DATA / "drift",
}


def main(chosen: list[str]) -> None:
    if unknown := set(chosen) - set(SECTIONS):
        sys.exit(f"no section {min(unknown)}: choose from {', '.join(SECTIONS)}")
    OUTPUT.mkdir(parents=True, exist_ok=True)
    for section in chosen or SECTIONS:
        if section in _REQUIRED_DATA and not _REQUIRED_DATA[section].exists():
            print(
                f"Skipped {section}: there is no {_REQUIRED_DATA[section]}. "
                "Set TEST_DATA_DIR to the data that docs/benchmarks.md lists.\n"
            )
            continue
        with (OUTPUT / f"{section}.md").open("w") as file:
            for table in import_module(f"benchmarks.{section}").run():
                print(table, flush=True)
                print(table, file=file, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
