"""Running MOA and River on our rows. Each gives its accuracy and its examples per CPU second."""

import subprocess
import sys
import tempfile
import zipfile
from collections import deque
from functools import cache
from pathlib import Path
from time import process_time
from typing import Any

from benchmarks.common import OUTPUT, ROOT
from iblds.core.events import Example

_MOA_WHEEL = "capymoa==0.15.1"


@cache
def moa_class_path() -> str:
    """MOA's jar comes inside CapyMOA's wheel."""
    jar = OUTPUT / "capymoa" / "jar" / "moa.jar"
    if not jar.exists():
        download = ["download", "--quiet", "--no-deps", "--dest", str(OUTPUT), _MOA_WHEEL]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(OUTPUT.glob("capymoa-*.whl"))) as wheel:
            wheel.extract("capymoa/jar/moa.jar", OUTPUT)
    driver = ROOT / "benchmarks" / "moa" / "Prequential.java"
    subprocess.run(
        ["javac", "-proc:none", "-cp", str(jar), "-d", str(OUTPUT), str(driver)], check=True
    )
    return f"{jar}:{OUTPUT}"


def moa(learner: str, examples: list[Example], delay: int = 0) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.arff"
        path.write_text(_as_arff(examples))
        command = ["java", "-cp", moa_class_path(), "Prequential", str(path), str(delay), learner]
        correct, seconds = map(float, subprocess.check_output(command, text=True).split()[-2:])
    return {"accuracy": correct / len(examples), "rate": len(examples) / seconds}


def one_at_a_time(learner: Any, examples: list[Example], delay: int = 0) -> dict[str, float]:
    """`predict_one` and `learn_one` on dicts, for River's learners and for ours."""
    correct, waiting = 0, deque[Example]()
    start = process_time()
    for example in examples:
        correct += learner.predict_one(example.x) == example.y
        waiting.append(example)
        if len(waiting) > delay:
            due = waiting.popleft()
            learner.learn_one(due.x, due.y)
    return {"accuracy": correct / len(examples), "rate": len(examples) / (process_time() - start)}


def all_numeric(examples: list[Example]) -> list[Example]:
    """River's k-NN and forest take no text by default. Electricity's day of the week is a digit."""
    return [Example({name: float(v) for name, v in e.x.items()}, e.y) for e in examples]


def _as_arff(examples: list[Example]) -> str:
    rows = [[*example.x.values(), str(example.y)] for example in examples]
    lines = ["@relation rows"]
    for number, column in enumerate(zip(*rows, strict=True)):
        is_nominal = isinstance(column[0], str)
        kind = "{" + ",".join(dict.fromkeys(column)) + "}" if is_nominal else "numeric"
        lines.append(f"@attribute a{number} {kind}")
    return "\n".join([*lines, "@data", *(",".join(map(str, row)) for row in rows), ""])
