"""Builds the report's tables of learners, features, segments and classes."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from iblds.core.names import is_entity_name
from iblds.core.text_fields import field_of, is_text_name
from iblds.core.values import as_text
from iblds.evaluation.recording import MIN_SHARED_EVENTS
from iblds.evaluation.recording.importance import Swap
from iblds.evaluation.recording.segments import MIN_SEGMENT_EVENTS
from iblds.evaluation.recording.words import Word
from iblds.evaluation.reports.html.evaluated import Evaluated, View
from iblds.evaluation.reports.html.headline import headline_of
from iblds.evaluation.reports.html.wording import count, number, percent, score
from iblds.evaluation.reports.tables import ReportTable, report_tables, stream_table
from iblds.metrics.statistics.base import ratio

_MAX_FEATURES, _MAX_WORDS, _MAX_WORD_ROWS = 15, 8, 20
_LEAST_BAR = 0.02
_MAX_SEGMENT_FIELDS, _MAX_SEGMENTS = 6, 7
_MAX_MATRIX_CLASSES, _MAX_CLASS_ROWS = 12, 25
_OTHER = "(other)"

_Columns = dict[str, tuple[str, Callable[[float | None], str]]]
_OF_LEARNERS: _Columns = {
    "pr_auc": ("PR-AUC", score),
    "roc_auc": ("ROC AUC", score),
    "precision": ("precision", percent),
    "recall": ("recall", percent),
    "value_recall": ("value caught", percent),
    "accuracy": ("accuracy", percent),
    "log_loss": ("log loss", score),
    "mae": ("mean absolute error", number),
    "rmse": ("RMSE", number),
    "coverage": ("coverage", percent),
}
_OF_A_POSITIVE_CLASS = ("pr_auc", "roc_auc", "precision", "recall")
_OF_SEGMENTS: dict[View, _Columns] = {
    "detection": {
        "label": ("positive", percent),
        "prediction": ("predicted", percent),
        "precision": ("precision", percent),
        "recall": ("recall", percent),
    },
    "classes": {"log_loss": ("log loss", score)},
    "numbers": {"label": ("mean label", number), "prediction": ("mean prediction", number)},
}


class Bar(NamedTuple):
    """One feature that mattered."""

    name: str
    remark: str
    text: str
    length: float
    """Its effect, as a share of the largest."""


class FeatureRanking(NamedTuple):
    """The features and the words that moved one learner's answers most."""

    learner: str
    events: int | None
    """The size of the sample, or None if the learner got no further queries."""
    bars: list[Bar]
    words: ReportTable


class ClassMatrix(NamedTuple):
    """The confusion matrix of the largest classes."""

    predicted: list[str]
    rows: dict[str, list[tuple[int, float]]]
    """By true class, each cell's count and its share of the row."""


def learner_table(evaluated: Evaluated) -> ReportTable:
    """Has a row for each learner, and one for each baseline."""
    first, summaries = evaluated.first, list(evaluated.result.summaries)
    keys = [key for key in _OF_LEARNERS if any(key in summary for summary in summaries)]
    if evaluated.view != "detection":
        keys = [key for key in keys if key not in _OF_A_POSITIVE_CLASS]
    if "recall" in keys and not evaluated.has_flags:
        keys.remove("recall")
    if "pr_auc" in keys:
        keys.remove("accuracy")  # it says little of a rare class
        rate = first["positive_rate"]
        summaries.append({"learner": "baseline: at random", "pr_auc": rate, "roc_auc": 0.5})
    for rule in ("majority", "no_change", "mean", "last_value"):
        if figures := {key: first[f"{rule}_{key}"] for key in keys if f"{rule}_{key}" in first}:
            summaries.append({"learner": f"baseline: {rule.replace('_', ' ')}", **figures})
    return ReportTable(
        "",
        ["learner", *(_OF_LEARNERS[key][0] for key in keys)],
        [
            [summary["learner"], *(_OF_LEARNERS[key][1](summary.get(key)) for key in keys)]
            for summary in summaries
        ],
    )


def feature_rankings(evaluated: Evaluated) -> Iterator[FeatureRanking]:
    features, is_number = evaluated.recorder.features, evaluated.view == "numbers"
    runs = evaluated.recorder.runs.first
    probed = [run.name for run in runs if evaluated.recorder.may_probe(run.scorer.learner)]
    for learner in evaluated.records:
        effects = list(_shared_effects(evaluated, learner).items())[:_MAX_FEATURES]
        bars = [
            Bar(
                field_of(swap.name),
                "all its history" if swap.is_history else "its words" * is_text_name(swap.name),
                number(effect if is_number else 100 * effect),
                effect / effects[0][1],
            )
            for swap, effect in effects
            if effect >= _LEAST_BAR * effects[0][1]
        ]
        shown = {
            "",
            evaluated.recorder.positive,
            *_large_classes(evaluated, learner)[:_MAX_WORD_ROWS],
        }
        rows = [
            [_direction_of(words[0]), ", ".join(word.text[:40] for word in words)]
            for words in features.words(learner, _MAX_WORDS)
            if words[0].points_to in shown
        ]
        table = ReportTable("", ["they point", "words"], rows, 2)
        events = features.importance[learner].events if learner in probed else None
        yield FeatureRanking(learner, events, bars, table)


def segment_table(evaluated: Evaluated) -> ReportTable:
    """The fields that mattered most come first. Each learner has a column for its main figure."""
    headline, columns = headline_of(evaluated), _OF_SEGMENTS[evaluated.view]
    if not evaluated.has_flags or len(evaluated.records) > 1:
        columns = {key: columns[key] for key in columns if key not in _OF_A_POSITIVE_CLASS}
    by_learner = [
        dict(record.segments.by_field(_MAX_SEGMENTS)) for record in evaluated.records.values()
    ]
    effects = _shared_effects(evaluated, evaluated.first["learner"])
    fields = sorted(by_learner[0], key=lambda name: -effects.get(Swap(name), 0))
    rows = []
    for field in fields[:_MAX_SEGMENT_FIELDS]:
        groups_by_learner = [dict(segments.get(field, ())) for segments in by_learner]
        for index, (name, group) in enumerate(groups_by_learner[0].items()):
            figures = group.figures()
            row = ["" if index else field, name, count(group.sums.events)]
            row += [text(figures[key]) for key, (_, text) in columns.items()]
            row += [
                headline.text(headline.of_group(groups[name]) if name in groups else None)
                for groups in groups_by_learner
            ]
            rows.append(row)
    names = [f"{headline.name}, {name[:30]}" for name in evaluated.records]
    headings = ["field", "segment", "events", *(heading for heading, _ in columns.values())]
    return ReportTable("", headings + (names if len(names) > 1 else [headline.name]), rows, 2)


def class_matrix(evaluated: Evaluated) -> ClassMatrix:
    learner = evaluated.first["learner"]
    classes = _large_classes(evaluated, learner)[:_MAX_MATRIX_CLASSES]
    cells = Counter[tuple[str, str]]()
    for pair, events in _confusion(evaluated, learner).items():
        true, predicted = (name if name in classes else _OTHER for name in pair)
        cells[true, predicted] += events
    names, rows = classes + [_OTHER] * any(_OTHER in pair for pair in cells), {}
    for true in names if classes else ():
        if total := sum(counts := [cells[true, predicted] for predicted in names]):
            rows[true] = [(events, events / total) for events in counts]
    return ClassMatrix(names, rows)


def class_table(evaluated: Evaluated) -> ReportTable:
    learner = evaluated.first["learner"]
    confusion, classes = _confusion(evaluated, learner), _large_classes(evaluated, learner)
    rows = []
    for name in classes[:_MAX_CLASS_ROWS]:
        answers = Counter({answer: n for (true, answer), n in confusion.items() if true == name})
        predicted = sum(events for (_, answer), events in confusion.items() if answer == name)
        events, right = answers.total(), answers.pop(name, 0)
        mistaken = next((answer for answer, _ in answers.most_common() if answer in classes), "")
        rates = (percent(ratio(right, whole)) for whole in (predicted, events))
        rows.append([name, mistaken, count(events), *rates])
    return ReportTable(
        "", ["class", "most often taken for", "events", "precision", "recall"], rows, 2
    )


def large_streams(evaluated: Evaluated) -> ReportTable | None:
    """Shows the large streams. If their names are ids, such as cards, numbers replace them."""
    streams = [
        summary
        for summary in evaluated.result.by_stream
        if summary.get("examples", 0) >= MIN_SEGMENT_EVENTS
    ]
    if not streams:
        return None
    table = stream_table(streams)
    if is_entity_name(evaluated.job.inputs.stream_field or ""):
        numbers: dict[str, int] = {}
        for row in table.rows:
            row[0] = f"no. {numbers.setdefault(row[0], len(numbers) + 1)}"
    return table._replace(title="The largest streams")


def terminal_tables(evaluated: Evaluated) -> list[ReportTable]:
    """Returns the command's own tables, without warnings, streams and a minor guessed class."""
    hidden = ("warnings",) if evaluated.view == "detection" else ("warnings", "positive_rate")
    summaries = evaluated.result.summaries
    return list(
        report_tables(
            [
                {key: value for key, value in summary.items() if key not in hidden}
                for summary in summaries
            ],
            [],
        )
    )


def _direction_of(word: Word) -> str:
    if not word.points_to:
        return f"to a {'lower' if word.is_against else 'higher'} number"
    return f"{'away from' if word.is_against else 'to'} \u201c{word.points_to}\u201d"


def _shared_effects(evaluated: Evaluated, learner: str) -> dict[Swap, float]:
    """Returns the effects of the features that many events have, whose names may be shown."""
    features = evaluated.recorder.features
    effects, shared = features.importance[learner].effects(), features.frequencies.shares()
    return {
        swap: effect for swap, effect in effects.items() if swap.is_history or swap.name in shared
    }


def _confusion(evaluated: Evaluated, learner: str) -> Counter[tuple[str, str | None]]:
    named: Counter[tuple[str, str | None]] = Counter()
    for (true, predicted), events in evaluated.records[learner].confusion.items():
        named[as_text(true), None if predicted is None else as_text(predicted)] += events
    return named


def _large_classes(evaluated: Evaluated, learner: str) -> list[str]:
    """Returns the classes that many events share, the largest first."""
    sizes: Counter[str] = Counter()
    for (true, _), events in _confusion(evaluated, learner).items():
        sizes[true] += events
    return [name for name, events in sizes.most_common() if events >= MIN_SHARED_EVENTS]
