"""The request and the response of the route that reloads the config."""

from typing import Literal

from pydantic import Field

from nodeyard.wire.base import Body, View


class ReloadRequest(Body):
    dry_run: bool = Field(False, description="Whether to only say what a reload would do.")


class ConfigChange(View):
    key: str
    action: Literal["added", "removed", "changed"]
    old: str | None = Field(description="Null for a new key, a whole section, or a secret.")
    new: str | None


class Reload(View):
    dry_run: bool
    path: str = Field(description="The config file, on the server's machine.")
    changes: list[ConfigChange]
    effects: list[str] = Field(
        description="What happens to nodes and leases, in words that may change."
    )
    warnings: list[str]
