"""Builds the PromQL queries of the dashboards."""

STREAM_LEGEND = "{{stream}} {{learner}}"
RECENT = 'window="recent"'
_SELECTED_LABELS = 'stream=~"$stream", learner=~"$learner"'


def gauge(metric: str, matchers: str = "", by: str = "stream, learner") -> str:
    """Queries a gauge. It is aggregated, because a stream's metrics move between workers."""
    return f"max by ({by}) ({_selector(metric, matchers)})"


def rate(metric: str, matchers: str = "", by: str = "stream, learner") -> str:
    """Queries the per-second rate of a per-stream counter, for the selected streams."""
    return f"sum by ({by}) (rate({_selector(metric, matchers)}[$__rate_interval]))"


def worker_rate(metric: str, by: str = "consumer") -> str:
    """Queries the per-second rate of a counter that has no stream label."""
    return f"sum by ({by}) (rate(iblds_{metric}[$__rate_interval]))"


def percentiles(histogram: str) -> dict[str, str]:
    buckets = worker_rate(f"{histogram}_bucket", by="le")
    return {
        f"p{percentile}": f"histogram_quantile(0.{percentile}, {buckets})"
        for percentile in (50, 99)
    }


def _selector(metric: str, matchers: str) -> str:
    return f"iblds_{metric}{{{_SELECTED_LABELS}{matchers and ', '}{matchers}}}"


def quality(metric: str, matchers: str = RECENT, prequential: str = "") -> dict[str, str]:
    """Queries a served metric, or the test-then-train one for a stream with no late labels."""
    on_time = f"{gauge(prequential or metric, matchers)} unless {gauge('late_examples_total')}"
    return {STREAM_LEGEND: f"{gauge(f'served_{metric}', matchers)} or ({on_time})"}


def quality_by_level(metric: str) -> dict[str, str]:
    """Like `quality`, for a metric of each quantile."""
    served, tested = (
        gauge(name, by="stream, learner, level") for name in (f"served_{metric}", metric)
    )
    on_time = f"{tested} unless on (stream, learner) {gauge('late_examples_total')}"
    return {STREAM_LEGEND + " {{level}}": f"{served} or ({on_time})"}


def baselines(metric: str) -> dict[str, str]:
    return {"{{stream}} {{baseline}}": gauge(f"baseline_{metric}", by="stream, baseline")}


def relay_gauge(metric: str) -> str:
    """Sums a relay gauge, once per partition: two relays may report a partition while it moves."""
    return f"sum(max by (partition) (iblds_relay_{metric}))"
