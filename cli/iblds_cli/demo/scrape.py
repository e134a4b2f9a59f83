"""Reading a worker's endpoint, as Prometheus would."""

from contextlib import closing
from http.client import HTTPConnection, HTTPException

from prometheus_client.parser import text_string_to_metric_families

Figures = dict[str, float]

_PARTS = ("kind", "baseline", "outcome")


def fetch(port: int, path: str) -> str | None:
    """None while the endpoint is not there, or says no."""
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
    except (OSError, HTTPException):
        return None


def scrape(port: int) -> dict[str, Figures]:
    """Sums by stream, and parts of them as in `drift_rate:model`. A worker's own are under ""."""
    streams: dict[str, Figures] = {}
    for family in text_string_to_metric_families(fetch(port, "/metrics") or ""):
        for sample in family.samples:
            whole = sample.name.removeprefix("iblds_")
            parts = [f"{whole}:{sample.labels[key]}" for key in _PARTS if key in sample.labels]
            figures = streams.setdefault(sample.labels.get("stream", ""), {})
            for name in (whole, *parts):
                figures[name] = figures.get(name, 0) + sample.value
    return streams
