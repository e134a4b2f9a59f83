"""The routes under /streams, which take queries, examples and labels."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from iblds.core.times import now
from iblds.errors import ClusterError, InvalidInputError, quoted
from iblds.job.intake import checked_stream
from iblds.wire.codecs.base import Record
from iblds_producers.clients.async_connection import AsyncConnection
from iblds_producers.clients.connection import ProducerRecord, no_answer_error
from iblds_producers.gateway.limits import RequestLimiter, Reservation
from iblds_producers.gateway.translation import RequestTranslator, UrlFlags

T = TypeVar("T")
JSON = "application/json"
_EXPLAIN_REFUSED = "`explain` shows stored records, and needs --allow-explain: `reasons` does not"
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class ParsedRequest(NamedTuple):
    """A request whose stream name, URL flags and body have been read."""

    stream: str
    records: list[Record]
    is_batch: bool
    flags: UrlFlags
    deadline: float
    """When the request times out, on the event loop's clock."""


class _AnswerError(msgspec.Struct):
    """The `error` field of an answer, decoded without the other fields."""

    error: str | None = None


_decode_answer_error = msgspec.json.Decoder(_AnswerError).decode


class StreamRoutes:
    """The handlers of the predict, examples and labels routes.

    A batch is validated as a whole before any of its records is sent.
    """

    def __init__(
        self,
        async_connection: AsyncConnection,
        translator: RequestTranslator,
        limiter: RequestLimiter,
    ) -> None:
        self._async_connection, self._translator, self._limiter = (
            async_connection,
            translator,
            limiter,
        )
        self._settings = limiter.settings

    async def predict(self, request: Request) -> Response:
        return await self._serve(request, self._predict)

    async def examples(self, request: Request) -> Response:
        return await self._serve(request, self._examples)

    async def labels(self, request: Request) -> Response:
        return await self._serve(request, self._labels)

    async def _predict(self, parsed: ParsedRequest) -> Response:
        translate, new_token, now_ms = self._translator.query, self._new_token, now()
        translated = _translate_each(
            parsed, lambda record: translate(parsed.stream, record, parsed.flags, now_ms)
        )
        if not self._settings.allow_explain and any(item.explain for item in translated):
            raise HTTPException(403, _EXPLAIN_REFUSED)
        try:
            async with asyncio.timeout_at(parsed.deadline):
                queries = [(item.query, new_token(bool(item.entries))) for item in translated]
                answers = await self._async_connection.ask(queries)
        except TimeoutError:
            raise HTTPException(504, str(no_answer_error(self._settings.timeout))) from None
        errors = [_decode_answer_error(answer).error for answer in answers]
        if not parsed.is_batch and errors[0]:
            raise InvalidInputError(errors[0])
        accepted = (item for item, error in zip(translated, errors, strict=True) if not error)
        if entries := [entry for item in accepted for entry in item.entries]:
            await self._deliver(parsed, self._translator.posted_events(entries))
        body = b"[%b]" % b",".join(answers) if parsed.is_batch else answers[0]
        return Response(body, media_type=JSON)

    async def _examples(self, parsed: ParsedRequest) -> Response:
        examples = _translate_each(
            parsed, lambda record: self._translator.example(parsed.stream, record)
        )
        await self._deliver(parsed, examples)
        return _receipt(parsed)

    async def _labels(self, parsed: ParsedRequest) -> Response:
        translator = self._translator
        if translator.has_relay:
            entries = _translate_each(
                parsed, lambda record: translator.relayed_label(record, now(), parsed.stream)
            )
            labels = translator.posted_labels(entries)
        else:
            labels = _translate_each(parsed, lambda record: translator.label(parsed.stream, record))
        await self._deliver(parsed, labels)
        return _receipt(parsed)

    async def _serve(
        self, request: Request, route: Callable[[ParsedRequest], Awaitable[Response]]
    ) -> Response:
        """Admits and parses a request, runs the route, and maps errors to HTTP statuses."""
        self._limiter.check_caller(request.headers)
        reservation = Reservation(self._limiter)
        try:
            return await route(await self._parse(request, reservation))
        except InvalidInputError as error:
            raise HTTPException(422, str(error)) from None
        except ClusterError as error:
            raise HTTPException(503, str(error)) from None
        finally:
            reservation.release()

    async def _parse(self, request: Request, reservation: Reservation) -> ParsedRequest:
        deadline = self._async_connection.loop.time() + self._settings.timeout
        try:
            async with asyncio.timeout_at(deadline):
                values, is_batch = await reservation.read(request)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "the body did not arrive in time") from None
        stream = checked_stream(request.path_params["stream"])
        parsed = ParsedRequest(stream, [], is_batch, _parse_flags(request), deadline)
        try:
            parsed.records.extend(_translate_each(parsed, self._translator.read, values))
        except InvalidInputError as error:
            raise HTTPException(400, str(error)) from None
        return parsed

    async def _deliver(self, parsed: ParsedRequest, records: list[ProducerRecord]) -> None:
        try:
            async with asyncio.timeout_at(parsed.deadline):
                await self._async_connection.deliver(records)
        except TimeoutError:
            problem = f"Kafka did not confirm the records within {self._settings.timeout:g} s"
            raise ClusterError(f"{problem}, but may have stored them") from None

    def _new_token(self, is_relayed: bool) -> bytes:
        return self._async_connection.connection.new_token(is_relayed=is_relayed)


def _translate_each(
    parsed: ParsedRequest, translate: Callable[[Any], T], items: list[Any] | None = None
) -> list[T]:
    """Translates each record of a request. In a batch, an error names the item's index."""
    results: list[T] = []
    try:
        results.extend(map(translate, parsed.records if items is None else items))
    except InvalidInputError as error:
        raise InvalidInputError(f"item {len(results)}: " * parsed.is_batch + str(error)) from None
    return results


def _parse_flags(request: Request) -> UrlFlags:
    if not request.scope["query_string"]:
        return UrlFlags()
    parameters = request.query_params
    for name, text in parameters.items():
        if name not in UrlFlags._fields or text.lower() not in _BOOLEANS:
            raise InvalidInputError(
                f"the parameters are explain, reasons and await_label, true or false: "
                f"not {quoted(name)} as {quoted(text)}"
            )
    return UrlFlags(**{name: _BOOLEANS[text.lower()] for name, text in parameters.items()})


def _receipt(parsed: ParsedRequest) -> Response:
    return Response(b'{"accepted":%d}' % len(parsed.records), 202, None, JSON)
