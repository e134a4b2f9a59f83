"""Publishing streams and queries, and the Python client."""

from iblds.wire.messages import Answer
from iblds_producers.client import Client

__all__ = ["Answer", "Client"]
