"""The file of `evaluate --predictions`: a JSON line for each answer that was scored."""

from typing import IO, Any

import msgspec

from iblds.core.values import proba_names
from iblds.evaluation.scores import Scores


def write_predictions(
    file: IO[bytes], learner: str, scores: Scores, stream: str | None = None
) -> None:
    names = proba_names(scores.classes)
    for at, (row, answer) in enumerate(zip(scores.positions, scores.predicted, strict=True)):
        line: dict[str, Any] = {"learner": learner, "row": row, "label": scores.y[at], "y": answer}
        if stream is not None:
            line["stream"] = stream
        if scores.proba is not None:
            line["proba"] = dict(zip(names, scores.shares[at].tolist(), strict=True))
        if scores.radii and isinstance(answer, float) and (radius := scores.radii[at]) is not None:
            line |= {"lower": answer - radius, "upper": answer + radius}
        file.write(msgspec.json.encode(line) + b"\n")
