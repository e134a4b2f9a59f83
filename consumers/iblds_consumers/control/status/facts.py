"""The data that `iblds status` reports. The field names are also the keys of its JSON output."""

from msgspec import Struct

from iblds.metrics.comparison import Comparison


class Quality(Struct):
    """A learner's quality on recent examples and its baseline, averaged over the streams."""

    measure: str
    value: float
    baseline: float
    is_served: bool = False
    """Whether it measures served and backtested answers, as it does wherever labels are late."""


class PositiveCounts(Struct):
    """True positives, false negatives and false positives, summed over all streams.

    They count the recent examples, or the recent served answers where labels are late.
    """

    found: int = 0
    missed: int = 0
    false_alarms: int = 0
    precision: float | None = None
    recall: float | None = None
    is_weighted: bool = False
    """Whether precision and recall allow for weights, as the counts do not."""


class LabelCounts(Struct):
    """The numbers of late labels that were joined, are still awaited, or were lost."""

    joined: int = 0
    waiting: int = 0
    """The number of events or queries that are waiting for their label."""
    lost: int = 0
    recent: int | None = None
    recently_lost: int = 0
    """For the relay, about how many of the `recent` labels were lost."""
    events: dict[str, int] = {}
    """For the relay, all events by what became of them. With `waiting`, they add up."""
    missing: str | None = None
    """Why no default label is given now."""
    missing_remedy: str | None = None


class FeatureDrift(Struct):
    """How far one feature of a stream's queries has drifted, as distances from 0 to 1."""

    stream: str
    feature: str
    of_values: float
    """The distance between the recent and the past distribution of the values."""
    of_missing: float
    """The change in the share of missing values."""


class StageStatus(Struct):
    """The status of one stage of a job: the relay, a learner or the metrics consumer."""

    name: str
    role: str
    """One of champion, shadow, metrics, relay and gateway."""
    workers: int | None
    """None for a gateway, which is listed only after a restart."""
    lag: int
    """The number of input records that no checkpoint covers yet."""
    checkpoint_age_seconds: float | None
    is_stalled: bool = False
    is_learning_history: bool = False
    """Whether a learner has yet to learn the events from before its job's first start."""
    recent_restarts: int = 0
    """How often `iblds run` restarted the stage in the last ten minutes."""
    dead_letters: dict[str, int] = {}
    recent_dead_letters: int = 0
    streams: int | None = None
    examples: int | None = None
    quality: Quality | None = None
    is_quality_pending: bool = False
    """Whether labels are late, and too few answers have got theirs for a figure of quality."""
    positives: PositiveCounts | None = None
    labels: LabelCounts | None = None
    one_class_streams: list[str] = []
    unconfirmed_streams: list[str] = []
    """The streams whose flagged events have stopped getting labels."""
    is_censored: bool = False
    """Whether it blocks its flags and explores none, so that its precision cannot be told."""
    drifting: list[FeatureDrift] = []
    against_champion: Comparison | None = None


class Problem(Struct):
    """Something that is wrong with a stage, and how to fix it."""

    stage: str
    what: str
    remedy: str
