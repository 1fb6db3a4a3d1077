"""The tables of routes and error codes. The routes are those of a running server."""

import re
from collections import defaultdict
from http import HTTPStatus
from typing import Any

import httpx

from nodeyard.api.problems import STATUSES
from nodeyard.testing import Server
from tools.docs.markdown import Row, code_list, fill_table, one_line, replace_table, require_same

_CALLERS: dict[str, dict[str, str]] = {
    "user": {"role": "user", "tenant": "team"},
    "viewer": {"role": "viewer", "tenant": "team"},
    "viewer with no tenant": {"role": "viewer"},
}
_REFUSED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def update(page: str) -> str:
    routes = _routes_by_tag()
    require_same("the page", re.findall(r"<!-- generated: routes (\S+) -->", page), routes)
    for tag, rows in routes.items():
        header = ("Route", "Who may use it", "What it does", "Input")
        page = replace_table(page, f"routes {tag}", header, rows)
    statuses = {code: [str(status)] for code, status in STATUSES.items()}
    return fill_table(page, "errors", ("Code", "Status", "Meaning"), statuses)


def _routes_by_tag() -> dict[str, list[Row]]:
    routes: dict[str, list[Row]] = defaultdict(list)
    with Server() as server, httpx.Client(base_url=server.url, trust_env=False) as http:
        document = http.get("/openapi.json").json()
        tokens = _create_tokens(http, server.token)
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                row = (
                    f"`{method.upper()} {path}`",
                    _who_may_use(http, method, path, tokens),
                    one_line(operation.get("description") or f"{_summary(operation)}."),
                    _inputs(operation, document["components"]["schemas"]),
                )
                routes[operation["tags"][0]].append(row)
    return routes


def _summary(operation: dict[str, Any]) -> str:
    return str(operation["summary"]).capitalize()


def _create_tokens(http: httpx.Client, admin_token: str) -> dict[str, str]:
    tokens = {}
    for caller, terms in _CALLERS.items():
        body = {"name": caller.replace(" ", "-"), **terms}
        reply = http.post("/v1/tokens", json=body, headers=_bearer(admin_token))
        tokens[caller] = reply.raise_for_status().json()["token"]
    return tokens


def _who_may_use(http: httpx.Client, method: str, path: str, tokens: dict[str, str]) -> str:
    """Try the route with each kind of token, because the OpenAPI document names no roles."""

    def admits(headers: dict[str, str]) -> bool:
        url = re.sub(r"\{\w+\}", "1", path)
        return http.request(method, url, headers=headers).status_code not in _REFUSED

    if admits({}):
        return "anyone"
    admitted = [caller for caller, token in tokens.items() if admits(_bearer(token))]
    return "any token" if len(admitted) == len(tokens) else ", ".join(["admin", *admitted])


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _inputs(operation: dict[str, Any], schemas: dict[str, Any]) -> str:
    query = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
    parts = [f"Query: {code_list(query)}."] if query else []
    if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
        # An optional body is a choice between a model and null.
        reference = body["schema"].get("anyOf", [body["schema"]])[0]["$ref"]
        model = schemas[reference.rpartition("/")[2]]
        required = model.get("required", [])
        fields = [f"**`{name}`**" for name in required]
        fields += [f"`{name}`" for name in model["properties"] if name not in required]
        parts.append(f"Body: {', '.join(fields)}.")
    return " ".join(parts)
