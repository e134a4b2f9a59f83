"""Defines the Grafana dashboards. `python -m deploy.dashboards` writes them as JSON."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.panels import build_dashboard, panel
from deploy.queries import (
    RECENT,
    STREAM_LEGEND,
    baselines,
    gauge,
    percentiles,
    quality,
    quality_by_level,
    rate,
    relay_gauge,
    worker_rate,
)

FOLDER = Path(__file__).parent / "grafana" / "dashboards"
_SHARE, _PLAIN, _PER_SECOND = "percentunit", "short", "cps"
_CONSUMER, _OUTCOME = "{{consumer}}", "{{outcome}}"
_SERVED = "Of answers given before their labels were known."


_MODEL_QUALITY = [
    panel(
        "Does the model beat the simple rules?",
        f"Accuracy on the last 100 examples. {_SERVED}",
        _SHARE,
        quality("accuracy", "", "prequential_accuracy") | baselines("accuracy"),
    ),
    panel(
        "How good would it be if labels came at once?",
        "Test-then-train accuracy on the last 100 examples. It flatters where labels are late.",
        _SHARE,
        {STREAM_LEGEND: gauge("prequential_accuracy")} | baselines("accuracy"),
    ),
    panel(
        "Does it know the whole concept?",
        "Synthetic streams only: accuracy on clean test points.",
        _SHARE,
        {STREAM_LEGEND: gauge("absolute_accuracy")},
    ),
    panel(
        "Does the model move as fast as the concept?",
        "The share of labels that change in 10 steps. Only synthetic streams know the concept's.",
        _SHARE,
        {
            f"{STREAM_LEGEND} model": gauge("drift_rate", 'kind="model"'),
            "{{stream}} concept": gauge("drift_rate", 'kind="concept"', by="stream"),
        },
    ),
    panel(
        "How much does it remember?",
        "Cases in memory. IBL-DS drops most of them at a shift.",
        _PLAIN,
        {STREAM_LEGEND: gauge("case_base_size")},
    ),
    panel(
        "Why does it forget?",
        "Cases removed, by reason.",
        _PER_SECOND,
        {"{{reason}}": rate("cases_removed_total", by="reason")},
    ),
]
_RARE_CLASS = [
    panel(
        "How many of the positives do we catch?",
        f"Recall over the last 20,000 examples. {_SERVED}",
        _SHARE,
        quality("recall"),
    ),
    panel(
        "How many of our flags are right?",
        f"Precision. A lower --threshold trades it for recall. {_SERVED}",
        _SHARE,
        quality("precision"),
    ),
    panel(
        "Does it rank well, at any threshold?",
        "PR-AUC. A model that knows nothing gets the share of positives.",
        _SHARE,
        quality("pr_auc") | {"{{stream}} chance": gauge("positive_rate", RECENT, by="stream")},
    ),
    panel(
        "Can we trust the probabilities?",
        "The mean probability that was served should match the true share of positives.",
        _SHARE,
        {
            f"{STREAM_LEGEND} predicted": gauge("served_predicted_rate", RECENT),
            "{{stream}} true": gauge("served_positive_rate", RECENT, by="stream"),
        },
    ),
    panel(
        "How many are caught, missed or wrongly flagged?",
        "Served answers, as their labels come.",
        _PER_SECOND,
        {
            f"{STREAM_LEGEND} {_OUTCOME}": rate(
                "served_outcomes_total", 'outcome!="true_negative"', "stream, learner, outcome"
            )
        },
    ),
    panel(
        "Has it seen both classes?",
        "A model that knows one class tells nothing: check the labels.",
        _PLAIN,
        {STREAM_LEGEND: gauge("known_classes")},
    ),
]
_DECISIONS = [
    panel(
        "How many events do we flag?",
        "Flags in the last 24 hours. With --budget 50/d, they should add up to about 50.",
        _PLAIN,
        {"{{action}}": "sum by (action) (increase(iblds_flags_total[1d]))"},
    ),
    panel(
        "Are the flags right, and do they find the positives?",
        f"{_SERVED} A job that blocks needs --explore for these.",
        _SHARE,
        {
            f"{STREAM_LEGEND} {name}": gauge(f"served_{name}", RECENT)
            for name in ("precision", "recall")
        },
    ),
    panel(
        "How much of the value do we catch?",
        "The --value of the positives, as their labels come.",
        _PER_SECOND,
        {
            f"{STREAM_LEGEND} {_OUTCOME}": rate(
                "served_positive_value_total", by="stream, learner, outcome"
            )
        },
    ),
    panel(
        "Do flagged events still get labels?",
        "Positives expected among the flags since the last one came. From 15, see --blocking.",
        _PLAIN,
        {STREAM_LEGEND: gauge("unconfirmed_positives")},
    ),
]
_NUMBERS = [
    panel(
        "How far off is it, beside the simple rules?",
        f"Mean absolute error of the last 100 examples. {_SERVED}",
        _PLAIN,
        quality("mae") | baselines("mae"),
    ),
    panel(
        "Are there large misses?",
        "Root mean squared error. Far above the mean error, a few answers are far off.",
        _PLAIN,
        quality("rmse") | baselines("rmse"),
    ),
    panel(
        "Do the bounds hold?",
        "The share of values within their bounds, which should stay near --interval.",
        _SHARE,
        quality("coverage"),
    ),
    panel(
        "Are the bounds narrow enough to use?",
        "The mean distance between them. It grows when the errors do.",
        _PLAIN,
        quality("interval_width"),
    ),
    panel(
        "Do the quantiles hold?",
        "The share of values at or below each quantile, which should stay near its level.",
        _SHARE,
        quality_by_level("quantile_coverage"),
    ),
    panel(
        "How good are the quantiles?",
        "The pinball loss of each quantile, where lower is better.",
        _PLAIN,
        quality_by_level("pinball_loss"),
    ),
]
_BY_FEATURE = "stream, feature"
_DRIFT = [
    panel(
        "Have the errors risen?",
        "Alarms so far. Each step is a clear rise of the errors, which needs labels to show.",
        _PLAIN,
        {STREAM_LEGEND: gauge("alarms_total")},
    ),
    panel(
        "Have the inputs moved?",
        "Features that have moved far from about the last day, and not by chance.",
        _PLAIN,
        {"{{stream}}": gauge("drifting_features", by="stream")},
    ),
    panel(
        "Which features have moved?",
        "The ten worst of each stream, from queries alone. Past 0.25 is far.",
        _PLAIN,
        {"{{stream}} {{feature}}": gauge("feature_drift", by=_BY_FEATURE)},
    ),
    panel(
        "Which have gone missing, or come back?",
        "The change in their share of missing values. A renamed field shows here.",
        _SHARE,
        {"{{stream}} {{feature}}": gauge("feature_missing_drift", by=_BY_FEATURE)},
    ),
    panel(
        "Have the answers moved with them?",
        "From 0 to 1. A model that learns moves its answers too.",
        _PLAIN,
        {STREAM_LEGEND: gauge("answer_drift")},
    ),
]
_CHALLENGER = [
    panel(
        "Whose served answers would have been right?",
        "A shadow is scored on what it would have served. `iblds status` has the interval.",
        _SHARE,
        {STREAM_LEGEND: f"{rate('served_correct_total')} / {rate('served_total')}"},
    ),
    panel(
        "Who would be right more often if labels came at once?",
        "Test-then-train accuracy.",
        _SHARE,
        {STREAM_LEGEND: f"{rate('correct_total')} / {rate('examples_total')}"},
    ),
    panel(
        "Whose probabilities are better for the rare class?",
        f"Log loss, where lower is better. {_SERVED}",
        _PLAIN,
        quality("log_loss"),
    ),
    panel(
        "Has the challenger caught up?",
        "Records that each has yet to read. Compare the two once both are near 0.",
        _PLAIN,
        {_CONSUMER: 'sum by (consumer) (iblds_lag_records{consumer!~"relay|metrics"})'},
    ),
]
_RELAY = [
    panel(
        "Are the labels complete?",
        "1 while a gap in the labels is open. No event then gets the default label.",
        _PLAIN,
        {
            "gap": 'sum(rate(iblds_warnings_total{kind="missing_labels"}[$__rate_interval])) '
            "> bool 0 or vector(0)"
        },
    ),
    panel(
        "Does the entity history have room?",
        "The share of each table's limit. In a full table, the rows that were idle longest go.",
        _SHARE,
        {"{{table}}": "max by (table) (iblds_entity_history_fill)"},
    ),
    panel(
        "Do the labels meet their events?",
        "A late label came after --after, and was not learned.",
        _PER_SECOND,
        {_OUTCOME: worker_rate("relay_labels_total", by="outcome")},
    ),
    panel(
        "Are labels piling up with no event?",
        "A steady rise means that --id and --label-id do not hold the same id.",
        _PLAIN,
        {"labels": relay_gauge("unmatched_labels")},
    ),
    panel(
        "What becomes of the events?",
        "Those with a label or the default are learned; the others are not.",
        _PER_SECOND,
        {_OUTCOME: worker_rate("relay_events_total", by="outcome")},
    ),
    panel(
        "How many events wait?",
        "It levels off at the rate of events times --after, and sets the relays' disk.",
        _PLAIN,
        {"events": relay_gauge("waiting_events")},
    ),
    panel(
        "Does the relay keep up?",
        "Records not yet read, by topic and partition. No wait ends while there is a backlog.",
        _PLAIN,
        {"{{partition}}": 'max by (partition) (iblds_lag_records{consumer="relay"})'},
    ),
]
_PIPELINE_HEALTH = [
    panel(
        "Is every stage up?",
        "Workers that Prometheus reaches.",
        _PLAIN,
        {"{{job}}": "sum by (job) (up)"},
    ),
    panel(
        "Do the workers keep up?",
        "Records not yet read. If it keeps growing, add workers.",
        _PLAIN,
        {_CONSUMER: "sum by (consumer) (iblds_lag_records)"},
    ),
    panel(
        "How much flows through each stage?",
        "Records read.",
        _PER_SECOND,
        {_CONSUMER: worker_rate("worker_records_total")},
    ),
    panel(
        "Is each stream still learning?",
        "Examples scored.",
        _PER_SECOND,
        {STREAM_LEGEND: rate("examples_total")},
    ),
    panel(
        "How long does an answer take?",
        "From a query's timestamp to its answer.",
        "s",
        percentiles("query_latency_seconds"),
    ),
    panel(
        "Are records refused?",
        "`iblds dead-letters` gives the reasons.",
        _PER_SECOND,
        {_CONSUMER: worker_rate("dead_letters_total")},
    ),
    panel(
        "How much would a crash replay?",
        "Time since the last checkpoint, which should stay near --checkpoint-interval.",
        "s",
        {_CONSUMER: "max by (consumer) (iblds_checkpoint_age_seconds)"},
    ),
    panel(
        "Do checkpoints fail?",
        "One in a rebalance is normal.",
        _PER_SECOND,
        {_CONSUMER: worker_rate("checkpoint_failures_total")},
    ),
    panel(
        "How much state goes to Kafka?",
        "Before compression. Compare it with any quota.",
        "Bps",
        {_CONSUMER: worker_rate("checkpoint_bytes_total")},
    ),
    panel(
        "How many queries wait in a learner for their label?",
        "Those asked with await_label. Past --max-waiting, the oldest are dropped.",
        _PLAIN,
        {STREAM_LEGEND: gauge("waiting_queries")},
    ),
    panel(
        "What do HTTP callers get?",
        "429 is overload, 503 is Kafka, and 504 is no worker.",
        "reqps",
        {"{{route}} {{status}}": worker_rate("http_requests_total", by="route, status")},
    ),
    panel(
        "How long do HTTP callers wait?",
        "Inside the gateway, on all routes.",
        "s",
        percentiles("http_request_seconds"),
    ),
]
_DASHBOARDS = {
    "model-quality": _MODEL_QUALITY,
    "rare-class": _RARE_CLASS,
    "decisions": _DECISIONS,
    "numbers": _NUMBERS,
    "drift": _DRIFT,
    "challenger": _CHALLENGER,
    "relay": _RELAY,
    "pipeline-health": _PIPELINE_HEALTH,
}


def generated() -> dict[Path, str]:
    """Returns the JSON of each dashboard, by path."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    dashboards = {
        name: build_dashboard(name, panels, by_stream=panels is not _RELAY)
        for name, panels in _DASHBOARDS.items()
    }
    return {
        FOLDER / f"{name}.json": encoder.encode(builder.build()) + "\n"
        for name, builder in dashboards.items()
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
