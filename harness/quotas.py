"""Setting a client's quota, by a request that confluent-kafka does not offer."""

import socket
import struct

_ALTER_CLIENT_QUOTAS, _VERSION = 49, 0


def limit_producers(address: str, client_id: str, bytes_per_second: float) -> None:
    one = struct.pack(">i", 1)
    header = struct.pack(">hhi", _ALTER_CLIENT_QUOTAS, _VERSION, 0) + _text("harness")
    entity = one + _text("client-id") + _text(client_id)
    change = one + _text("producer_byte_rate") + struct.pack(">d?", bytes_per_second, False)
    request = header + one + entity + change + struct.pack(">?", False)
    host, port = address.split(",")[0].removeprefix("PLAINTEXT://").rsplit(":", 1)
    with socket.create_connection((host, int(port)), 10) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as response:
            *_, error = struct.unpack(">iiiih", response.read(18))
    if error:
        raise RuntimeError(f"Kafka refused the quota with error {error}")


def _text(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()
