"""`/openapi.json`, derived from the operations' signatures."""

import inspect
import re
from functools import cache
from typing import Any

import msgspec

from perdure.api.release import VERSION
from perdure.operator.desk import Desk
from perdure.operator.operations import ANY_NODE, OPERATIONS, Operation, operation
from perdure.operator.reports import Report

JSON = "application/json"
REFERENCE = "#/components/schemas/{name}"
NAMESPACE = {
    "name": "X-Namespace",
    "in": "header",
    "schema": {"type": "string", "default": "default"},
}
PROBES = {
    "/api/health": "Say that the process is alive, whatever the state of its database.",
    "/api/ready": "Say whether this node can take work now. 503 if it cannot.",
}


class Refusal(Report, frozen=True):
    reason: str
    message: str = ""


class Probed(Report, frozen=True):
    status: str
    reason: str = ""


@operation("GET /openapi.json", served_by=ANY_NODE, node_wide=True)
async def describe_api(desk: Desk) -> dict[str, Any]:
    """Describe every route, in OpenAPI 3.1."""
    return _document(tuple(OPERATIONS))


@cache
def _document(operations: tuple[Operation[..., Any], ...]) -> dict[str, Any]:
    types = [Refusal, Probed, *(t for each in operations for t in (each.arguments, each.reply))]
    found, schemas = msgspec.json.schema_components(types, ref_template=REFERENCE)
    refusal, probed, *rest = found
    paths: dict[str, dict[str, Any]] = {
        path: {"get": {"summary": summary, "security": [], "responses": _responses(probed, probed)}}
        for path, summary in PROBES.items()
    }
    for each, arguments, reply in zip(operations, rest[::2], rest[1::2], strict=True):
        given = schemas.pop(arguments["$ref"].rpartition("/")[2])
        for number, route in enumerate(each.routes):
            method, path = route.split()
            summary, _, more = (inspect.getdoc(each.function) or "").partition("\n\n")
            paths.setdefault(path, {})[method.lower()] = {
                "operationId": each.name + (f"_{number + 1}" if number else ""),
                "summary": summary,
                "description": f"{more}\n\nA token needs the role `{each.needs}`.".strip(),
                "tags": [each.function.__module__.rpartition(".")[2]],
                **_inputs(method, path, given, [] if each.node_wide else [NAMESPACE]),
                # A report, too, may come with an error's status.
                "responses": _responses(reply, {"anyOf": [refusal, reply]}, each.reply is str),
            }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Perdure's operator API", "version": VERSION},
        # Relative to this document, so it holds under any prefix.
        "servers": [{"url": "."}],
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _inputs(method: str, path: str, given: dict[str, Any], headers: list[Any]) -> dict[str, Any]:
    others = dict(given["properties"])
    parameters = headers + [
        {"name": name, "in": "path", "required": True, "schema": others.pop(name)}
        for name in re.findall(r"{(\w+)}", path)
    ]
    required = [name for name in given["required"] if name in others]
    if method == "GET":
        parameters += [
            {"name": name, "in": "query", "required": name in required, "schema": schema}
            for name, schema in others.items()
        ]
    elif others:
        body = {JSON: {"schema": given | {"properties": others, "required": required}}}
        request = {"required": bool(required), "content": body}
        return {"parameters": parameters, "requestBody": request}
    return {"parameters": parameters}


def _responses(reply: object, refusal: object, is_text: bool = False) -> dict[str, Any]:
    content = {"text/plain" if is_text else JSON: {"schema": reply}}
    return {
        "2XX": {"description": "Done.", "content": content},
        "default": {"description": "Refused, or not well.", "content": {JSON: {"schema": refusal}}},
    }
