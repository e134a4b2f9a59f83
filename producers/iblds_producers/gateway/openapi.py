"""Builds the gateway's OpenAPI description."""

from importlib.metadata import version
from typing import Any

import msgspec

from iblds.core.values import Identifier, Target
from iblds.core.weights import Weight
from iblds.wire.messages import Answer
from iblds_producers.gateway.settings import GatewaySettings


class Query(msgspec.Struct):
    """Features to predict for. With `await_label`, they are learned when `id` gets a label."""

    x: dict[str, Any]
    id: Identifier | None = None
    explain: bool = False
    reasons: bool = False
    await_label: bool = False
    weight: Weight = 1.0


class Example(msgspec.Struct):
    """Features and their label, for the model to learn."""

    x: dict[str, Any]
    y: Target
    id: Identifier | None = None
    weight: Weight = 1.0


class Label(msgspec.Struct):
    """The label of an earlier event or query that is waiting for it."""

    id: Identifier
    y: Target


class Receipt(msgspec.Struct):
    """The number of records that Kafka has acknowledged."""

    accepted: int


class Status(msgspec.Struct):
    """The job's stages and problems, as `iblds status --json` prints them."""

    stages: list[dict[str, Any]]
    problems: list[dict[str, Any]]


class Refusal(msgspec.Struct):
    """Why the request failed. It names the field and the batch item, where they apply."""

    error: str


_PLAIN_RECORD = {"type": "object", "description": "A plain record, as on your own topics."}
_ERROR_DESCRIPTIONS = {
    400: "The body is not a JSON object or an array of objects.",
    401: "The bearer token is missing or wrong.",
    403: "The gateway's settings do not allow explanations, or requests from a web page.",
    408: "The body did not arrive in time.",
    413: "The body, the batch or a record exceeds its size limit.",
    422: "A field is missing or invalid. No part of the request was stored.",
    429: "Too many records or bytes are in flight. Try again later.",
    503: "Kafka is unreachable or too slow.",
    504: "No worker answered in time.",
}
_POST_ERRORS = [status for status in _ERROR_DESCRIPTIONS if status != 504]


def description(settings: GatewaySettings) -> dict[str, Any]:
    kinds = Query, Example, Label, Answer, Receipt, Status, Refusal
    _, schemas = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")

    def one_or_many(*choices: dict[str, Any]) -> dict[str, Any]:
        batch = {
            "type": "array",
            "items": {"anyOf": choices},
            "maxItems": settings.max_batch_records,
        }
        return {"anyOf": [*choices, batch]}

    def post(summary: str, kind: type, responses: dict[str, Any], *flags: str) -> dict[str, Any]:
        stream = {"name": "stream", "in": "path", "required": True, "schema": {"type": "string"}}
        flag_parameters = [
            {"name": name, "in": "query", "schema": {"type": "boolean"}} for name in flags
        ]
        body = {"required": True, "content": _json(one_or_many(_schema_ref(kind), _PLAIN_RECORD))}
        operation = {
            "summary": summary,
            "parameters": [stream, *flag_parameters],
            "requestBody": body,
        }
        return {"post": operation | {"responses": responses | _error_responses(*_POST_ERRORS)}}

    answer_text = "The answer. In a batch, a rejected query's answer has an `error`."
    answers = {
        "200": {"description": answer_text, "content": _json(one_or_many(_schema_ref(Answer)))}
    }
    receipt = {
        "202": {
            "description": "Kafka has acknowledged the records.",
            "content": _json(_schema_ref(Receipt)),
        }
    }
    text, auth_errors = {"text/plain": {"schema": {"type": "string"}}}, _error_responses(401, 403)
    return {
        "openapi": "3.1.0",
        "info": {"title": "iblds", "version": version("iblds")},
        "security": [{"token": []}] * bool(settings.token),
        "paths": {
            "/streams/{stream}/predict": post(
                "Ask the stream's model for a prediction",
                Query,
                answers | _error_responses(504),
                "explain",
                "reasons",
                "await_label",
            ),
            "/streams/{stream}/examples": post(
                "Send labelled examples for the stream's model to learn", Example, receipt
            ),
            "/streams/{stream}/labels": post(
                "Send labels for events that are waiting for them", Label, receipt
            ),
            "/status": _get(
                "The job's stages and problems",
                _json(_schema_ref(Status)),
                auth_errors | _error_responses(503),
            ),
            "/metrics": _get("The gateway's Prometheus metrics", text, auth_errors),
            "/healthz": _get("Liveness", text, {}),
            "/readyz": _get("Readiness: whether Kafka is reachable", text, _error_responses(503)),
            "/openapi.json": _get("This description", _json({"type": "object"}), {}),
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _get(summary: str, content: dict[str, Any], errors: dict[str, Any]) -> dict[str, Any]:
    responses = {"200": {"description": summary, "content": content}} | errors
    security: dict[str, Any] = {} if "401" in errors else {"security": []}
    return {"get": {"summary": summary, "responses": responses} | security}


def _error_responses(*statuses: int) -> dict[str, Any]:
    content = _json(_schema_ref(Refusal))
    return {
        str(status): {"description": _ERROR_DESCRIPTIONS[status], "content": content}
        for status in statuses
    }


def _schema_ref(kind: type) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{kind.__name__}"}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
