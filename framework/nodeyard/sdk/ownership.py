"""The tags that record which node an instance or a side resource belongs to."""

from collections.abc import Mapping
from dataclasses import dataclass

from nodeyard.sdk.field_docs import with_field_docs

INSTALLATION_TAG = "nodeyard-installation"
PROVIDER_TAG = "nodeyard-provider"
NODE_TAG = "nodeyard-node"
LABEL_TAG = "nodeyard-label"
TENANT_TAG = "nodeyard-tenant"
LEASE_TAG = "nodeyard-lease"
UPLOAD_TAG = "nodeyard-upload"
IMAGE_TAG = "nodeyard-image"


@with_field_docs
@dataclass(frozen=True, kw_only=True, order=True, slots=True)
class Owner:
    """The node for which an instance or a side resource was created."""

    installation: str
    """The id of the Nodeyard installation, from the tag `nodeyard-installation`."""
    provider: str
    """The provider's name in the config, from the tag `nodeyard-provider`."""
    node: str
    """The node's id, from the tag `nodeyard-node`."""

    @classmethod
    def of(cls, tags: Mapping[str, str]) -> "Owner | None":
        """Return the owner that `tags` name, or None if any part of it is missing."""
        try:
            return cls(
                installation=tags[INSTALLATION_TAG],
                provider=tags[PROVIDER_TAG],
                node=tags[NODE_TAG],
            )
        except KeyError:
            return None

    def tags(self) -> dict[str, str]:
        """Return the three ownership tags."""
        return {
            INSTALLATION_TAG: self.installation,
            PROVIDER_TAG: self.provider,
            NODE_TAG: self.node,
        }


def node_of(tags: Mapping[str, str], installation: str, provider: str) -> str | None:
    """Return the node id in `tags`, or None if they name another installation or provider."""
    is_ours = tags.get(INSTALLATION_TAG) == installation and tags.get(PROVIDER_TAG) == provider
    return tags.get(NODE_TAG) if is_ours else None
