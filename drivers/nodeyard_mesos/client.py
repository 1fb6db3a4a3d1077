"""The `marathon` package's client, without its models.

They cannot write a container on today's Python, and fail on any field that they do not know.
"""

import json
from typing import Any

from marathon import MarathonClient  # type: ignore[import-untyped, unused-ignore]

from nodeyard_mesos.errors import Trouble
from nodeyard_mesos.transport import Answer, Transport


class Body:
    """Stands for the client's app model."""

    def __init__(self, app: dict[str, Any]) -> None:
        self._app = app

    def to_json(self, minimal: bool) -> str:
        return json.dumps(self._app)


class Client(MarathonClient):  # type: ignore[misc]
    def __init__(self, url: str, transport: Transport) -> None:
        # One server each: given more, it sends a request that timed out to the next as well.
        super().__init__(url, session=transport, sse_session=transport)

    @staticmethod
    def _parse_response(
        response: Answer, clazz: type, is_list: bool = False, resource_name: str | None = None
    ) -> Any:
        body = response.json()
        if resource_name is None:
            return body
        if resource_name == "queue" and body == {}:
            return []
        if not isinstance(body, dict) or resource_name not in body:
            raise Trouble(f"its answer has no `{resource_name}`", arrived=True)
        return body[resource_name]

    def patch_app(self, app_id: str, changes: dict[str, Any], force: bool) -> None:
        """Unlike `update_app`, never creates the app."""
        self._do_request("PATCH", f"/v2/apps/{app_id}", {"force": force}, json.dumps(changes))
