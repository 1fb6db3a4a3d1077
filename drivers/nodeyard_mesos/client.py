"""The `marathon` package's client, changed to use plain JSON instead of the package's models.

Those models cannot serialize a container on current Python, and fail on unknown fields.
"""

import json
from typing import Any

from marathon import MarathonClient  # type: ignore[import-untyped, unused-ignore]

from nodeyard_mesos.errors import ServerError
from nodeyard_mesos.transport import Answer, Transport


class Body:
    """A plain JSON app, in the form that the client expects of its app model."""

    def __init__(self, app: dict[str, Any]) -> None:
        self._app = app

    def to_json(self, minimal: bool) -> str:
        return json.dumps(self._app)


class Client(MarathonClient):  # type: ignore[misc]
    def __init__(self, url: str, transport: Transport) -> None:
        # Give the client one server. With more, it would resend a timed-out request to the next.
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
            raise ServerError(f"its answer has no `{resource_name}`", arrived=True)
        return body[resource_name]

    def patch_app(self, app_id: str, changes: dict[str, Any], force: bool) -> None:
        """Change an existing app. Unlike `update_app`, this never creates one."""
        self._do_request("PATCH", f"/v2/apps/{app_id}", {"force": force}, json.dumps(changes))
