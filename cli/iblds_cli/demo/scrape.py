"""Reading a worker's endpoint, as Prometheus would."""

from contextlib import closing
from http.client import HTTPConnection, HTTPException

from prometheus_client.parser import text_string_to_metric_families

Figures = dict[str, float]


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
    """Figures by stream, named as in `drift_rate:model`. The worker's own are under ""."""
    streams: dict[str, Figures] = {}
    for family in text_string_to_metric_families(fetch(port, "/metrics") or ""):
        for sample in family.samples:
            extra = [sample.labels[key] for key in ("kind", "baseline") if key in sample.labels]
            name = ":".join([sample.name.removeprefix("iblds_"), *extra])
            figures = streams.setdefault(sample.labels.get("stream", ""), {})
            figures[name] = figures.get(name, 0) + sample.value
    return streams
