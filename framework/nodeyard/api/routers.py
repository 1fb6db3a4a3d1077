"""What all routes under /v1 have in common."""

from typing import Any

from fastapi import APIRouter, Depends

from nodeyard.api import problems
from nodeyard.api.parameters import refuse_unknown_parameters
from nodeyard.api.permissions import authorize

_PROBLEM: dict[str, Any] = {
    "description": "A problem document.",
    "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
DESCRIPTION: dict[str, Any] = {
    "responses": {"default": _PROBLEM},
    "generate_unique_id_function": lambda route: route.name,
}
"""How every route appears in the OpenAPI document."""


def new_router(prefix: str, tag: str) -> APIRouter:
    return APIRouter(
        prefix=f"/v1{prefix}",
        tags=[tag],
        dependencies=[Depends(authorize), Depends(refuse_unknown_parameters)],
        **DESCRIPTION,
    )
