"""Opens what SOURCE names: a synthetic stream, a data set, a file, or data in Python."""

from itertools import islice
from pathlib import Path

import numpy as np

from iblds.core.model import TaskKind
from iblds.errors import InvalidInputError, quoted
from iblds.sources.datasets import DATA_SETS, load_data_set
from iblds.sources.examples import examples_of, infer_fields
from iblds.sources.files.opening import open_file
from iblds.sources.frames import open_object
from iblds.sources.hidden_context import hide_context
from iblds.sources.label_warnings import with_label_warnings
from iblds.sources.options import FileOptions, StreamOptions
from iblds.sources.source import SAMPLE_ROWS, Origin, RecordSource, Source
from iblds.sources.synthetic import payments
from iblds.sources.synthetic.concepts import CONCEPTS
from iblds.sources.synthetic.generator import PAPER_LENGTH, synthetic_stream
from iblds.wire.fields import FieldMapping, Fields

_SYNTHETIC = (*CONCEPTS, payments.NAME)


def open_source(
    name: object,
    options: StreamOptions = StreamOptions(),  # noqa: B008 (frozen)
    fields: Fields = Fields(),  # noqa: B008
    file_options: FileOptions = FileOptions(),  # noqa: B008
    *,
    reports_drift: bool = True,
    task: TaskKind = "classification",
    is_live: bool = False,
) -> Source:
    """Opens any source as examples. Fields that are not given are inferred.

    Standard input that `is_live` may be a slow pipe, so inference waits for fewer of its rows.
    """
    content = open_content(
        name, options, fields, file_options, reports_drift=reports_drift, task=task
    )
    if isinstance(content, RecordSource):
        if is_live and name == "-":
            content.origin.inference_rows = SAMPLE_ROWS
        inferred = infer_fields(content, fields, task)
        content = examples_of(content, inferred, task, is_label_given=bool(fields.label))
    return apply_stream_options(content, options, task)


def open_content(
    name: object,
    options: StreamOptions,
    fields: Fields,
    file_options: FileOptions,
    *,
    reports_drift: bool = False,
    task: TaskKind = "classification",
    detects_prices: bool = True,
    holds_labels: bool = False,
) -> RecordSource | Source:
    """Returns examples where the source defines its own label, and else its records."""
    if not isinstance(name, str):
        return open_object(name, Origin("the data", "row", file_options.skip_bad_rows), fields)
    if name in CONCEPTS or is_payments(name):
        source = _synthetic_source(name, options, reports_drift, task)
    elif name in DATA_SETS:
        source = _named_source(name, options, fields)
    elif name == "-" or Path(name).exists():
        return open_file(
            Path(name),
            fields,
            file_options,
            task,
            detects_prices=detects_prices and not fields.weight,
            holds_labels=holds_labels,
        )
    else:
        raise InvalidInputError(
            f"{quoted(name)} is not a file, a synthetic stream ({', '.join(_SYNTHETIC)}) "
            f"or a data set ({', '.join(DATA_SETS)})"
        )
    if fields.weight:
        raise source.origin.error("this source has no field that could be the --weight")
    if fields.label:
        source.origin.notes.append(
            f"warning: {name} has a label of its own, so --label is not used"
        )
    return source


def apply_stream_options(source: Source, options: StreamOptions, task: TaskKind) -> Source:
    """Applies --hidden-context and --examples, and warns if the label looks wrong."""
    if task == "classification" and source.origin.label:
        source.rows = with_label_warnings(source.rows, source.origin)
    if options.hidden_context:
        everything = [example for _, example in source.rows]
        hidden, examples = hide_context(everything, options.hidden_context, options.seed)
        source.origin.unit = "reordered example"
        source.origin.notes.append(f"hidden context: {hidden}")
        source = Source(source.origin, enumerate(examples, 1), len(examples))
    if options.examples:
        length = min(source.length or options.examples, options.examples)
        source = Source(source.origin, islice(source.rows, length), length)
    return source


def is_payments(name: str) -> bool:
    """Tells whether the name means the simulated payments, and not a file of that name."""
    return name == payments.NAME and not Path(name).exists()


def _synthetic_source(
    name: str, options: StreamOptions, reports_drift: bool, task: TaskKind
) -> Source:
    if name in CONCEPTS:
        length = options.examples or PAPER_LENGTH
        stream = synthetic_stream(
            name,
            seed=options.seed,
            noise=options.noise,
            speed=options.drift_speed,
            test_points=options.test_points if task == "classification" else 0,
            reports_drift=reports_drift,
        )
    else:
        length = options.examples or payments.DEFAULT_COUNT
        stream = payments.payment_examples(options.seed, options.drift_speed)
    return Source(Origin(name, "example"), enumerate(islice(stream, length), 1), length)


def _named_source(name: str, options: StreamOptions, fields: Fields) -> Source:
    examples = load_data_set(name, options.data_dir, offline=options.offline)
    mapping = FieldMapping(fields)
    for example in examples:
        example.x = mapping.features(example.x)
    if not options.hidden_context:  # these sets are stored in order of class or of values
        np.random.default_rng(options.seed).shuffle(examples)
    return Source(Origin(name, "example"), enumerate(examples, 1), len(examples))
