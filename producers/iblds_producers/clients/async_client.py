"""The Python client for asyncio."""

import asyncio
from pathlib import Path
from typing import Self

from iblds.core.events import Query
from iblds.core.values import Features, Identifier, Target
from iblds.kafka.cluster import Cluster
from iblds.wire.messages import DEFAULT_STREAM, Answer
from iblds_producers.clients.async_connection import AsyncConnection
from iblds_producers.clients.connection import (
    Connection,
    ProducerRecord,
    decode_answer,
    kafka_settings,
    no_answer_error,
)


class AsyncClient:
    """The asyncio version of `Client`.

    Use it in an `async with` block, or await `close`. It connects when the block is entered, or on
    the first call. Any number of tasks may share one client.
    """

    def __init__(
        self,
        bootstrap_servers: str | None = None,
        *,
        prefix: str = "iblds",
        kafka_config: Path | str | None = None,
        examples_topic: str | None = None,
        queries_topic: str | None = None,
    ) -> None:
        self._settings = kafka_settings(
            bootstrap_servers, prefix, kafka_config, examples_topic, queries_topic
        )
        self._connection: Connection | None = None
        self._connecting: asyncio.Task[Connection] | None = None
        self._async_connection: AsyncConnection | None = None

    async def send_example(
        self,
        x: Features,
        y: Target | None,
        *,
        stream: str = DEFAULT_STREAM,
        id: Identifier | None = None,
        w: float = 1.0,
    ) -> None:
        """Sends an example to learn. See `Client.send_example`."""
        connection = (await self._connected()).connection
        await _detect_relay(connection)
        await self._send(connection.example_record(stream, x, y, id, w))

    async def send_label(self, id: Identifier, y: Target, *, stream: str = DEFAULT_STREAM) -> None:
        """Sends the label of a query that was asked with `await_label`."""
        connection = (await self._connected()).connection
        await _detect_relay(connection)
        await self._send(connection.label_record(stream, id, y))

    async def ask(
        self,
        x: Features,
        *,
        stream: str = DEFAULT_STREAM,
        id: Identifier | None = None,
        explain: bool = False,
        reasons: bool = False,
        await_label: bool = False,
        w: float = 1.0,
        timeout: float = 10.0,
    ) -> Answer:
        """Asks the stream's model for a prediction. See `Client.ask`."""
        try:
            async with asyncio.timeout(timeout):
                async_connection = await self._connected()
                connection = async_connection.connection
                if await_label:
                    await _detect_relay(connection)
                asked = Query(id, {}, explain, await_label, weight=w, reasons=reasons)
                query, token, event = connection.prepare_query(stream, x, asked)
                (answer,) = await async_connection.ask([(query, token)])
        except TimeoutError:
            raise no_answer_error(timeout) from None
        decoded = decode_answer(answer)
        if event:
            await self._send(event)
        return decoded

    async def flush(self, timeout: float = 30.0) -> None:
        """Waits until Kafka has acknowledged everything that was sent."""
        if self._connection:
            await asyncio.to_thread(self._connection.flush, timeout)

    async def close(self) -> None:
        """Stops reading answers, and flushes the records that were sent."""
        if self._connection:
            await asyncio.to_thread(self._connection.stop_listening)
        await self.flush()

    async def __aenter__(self) -> Self:
        await self._connected()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _send(self, record: ProducerRecord) -> None:
        async_connection = await self._connected()
        await async_connection.send(record)
        async_connection.connection.raise_if_failed()

    async def _connected(self) -> AsyncConnection:
        """Connects if necessary, and returns the connection for the running event loop."""
        if self._connection is None:
            if self._connecting is None or self._connecting.done():
                self._connecting = asyncio.create_task(asyncio.to_thread(self._connect))
                # Retrieves the exception, as all callers may time out before the task fails.
                self._connecting.add_done_callback(
                    lambda task: task.cancelled() or task.exception()
                )
            self._connection = await asyncio.shield(self._connecting)
        if (
            self._async_connection is None
            or self._async_connection.loop is not asyncio.get_running_loop()
        ):
            self._async_connection = AsyncConnection(self._connection)
        return self._async_connection

    def _connect(self) -> Connection:
        self._connection = Connection(Cluster(self._settings))
        return self._connection


async def _detect_relay(connection: Connection) -> None:
    if connection.relay.is_stale:
        await asyncio.to_thread(connection.relay.refresh)
