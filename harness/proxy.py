"""A loopback proxy in front of brokers, which can cut one client off from some of them."""

import asyncio
import struct
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Self

_LOOPBACK = "127.0.0.1"
# A request starts with its size, kind, version and number, and the length of its client's id.
_HEADER = struct.Struct(">ihhih")

Link = tuple[str, int]
"""A client's id, and the port of a broker."""


class Proxy:
    def __init__(self, broker_ports: Mapping[int, int]) -> None:
        """By the port that the proxy listens on."""
        self._broker_ports = broker_ports
        self.address = ",".join(f"{_LOOPBACK}:{port}" for port in broker_ports)
        self._cut: set[Link] = set()
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closing.set()
        self._thread.join()

    @contextmanager
    def cutting_off(self, client_id: str, broker_ports: Iterable[int]) -> Iterator[None]:
        """Bytes are held and arrive late, even where their sender has given up on them."""
        links = {(client_id, port) for port in broker_ports}
        self._cut |= links
        try:
            yield
        finally:
            self._cut -= links

    async def _serve(self) -> None:
        servers = [
            await asyncio.start_server(partial(self._connect, broker_port), _LOOPBACK, port)
            for port, broker_port in self._broker_ports.items()
        ]
        await asyncio.to_thread(self._is_closing.wait)
        for server in servers:
            server.close()

    async def _connect(
        self, port: int, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            header = await from_client.readexactly(_HEADER.size)
            client_id = await from_client.readexactly(_HEADER.unpack(header)[-1])
            from_broker, to_broker = await asyncio.open_connection(_LOOPBACK, port)
            to_broker.write(header + client_id)
            link = client_id.decode(), port
            await asyncio.gather(
                self._pass_on(link, from_client, to_broker),
                self._pass_on(link, from_broker, to_client),
            )
        to_client.close()

    async def _pass_on(
        self, link: Link, source: asyncio.StreamReader, sink: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 18):
                while link in self._cut:
                    await asyncio.sleep(0.05)
                sink.write(data)
                await sink.drain()
        sink.close()
