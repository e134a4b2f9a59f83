"""Serves a worker's metrics and health probes over HTTP."""

import socket
import threading
from collections.abc import Callable, Mapping
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import WSGIApplication

from prometheus_client import (
    CollectorRegistry,
    make_wsgi_app,
)
from prometheus_client.exposition import ThreadingWSGIServer
from werkzeug import Request, Response
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from iblds.errors import SettingsError


def start_server(
    host: str, port: int, registry: CollectorRegistry, probes: Mapping[str, Callable[[], bool]]
) -> int:
    """Serves the metrics, and each probe at its path, from a daemon thread. Returns the port."""
    mounts = {path: _probe(is_healthy) for path, is_healthy in probes.items()}
    application = DispatcherMiddleware(make_wsgi_app(registry), mounts)

    class Server(ThreadingWSGIServer):
        """An HTTP server for the address family of `host`."""

        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = make_server(host, port, application, Server, _QuietHandler)
    except (OSError, OverflowError) as error:
        raise SettingsError(
            f"cannot listen on {host}:{port} ({error}): choose another --metrics-port"
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def _probe(is_healthy: Callable[[], bool]) -> WSGIApplication:
    return Request.application(
        lambda request: Response("ok\n") if is_healthy() else Response("not now\n", 503)
    )


class _QuietHandler(WSGIRequestHandler):
    """A request handler that writes no access log."""

    timeout = 30

    def log_message(self, format: str, *args: object) -> None:
        pass
