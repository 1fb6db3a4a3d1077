"""The base class for deleting instances and their side resources, such as ports and volumes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import ClassVar, final

from nodeyard.sdk.capability import Capability
from nodeyard.sdk.errors import NotFound, Rejected, Unsupported
from nodeyard.sdk.ownership import Owner
from nodeyard.sdk.records import Instance, Resource


class NodeDeleter(Capability, ABC):
    """Deletes instances and side resources.

    A delete need not wait until it takes effect, because the framework repeats it until listings no
    longer show the object. Raising `NotFound` counts as success.
    """

    resource_order: ClassVar[tuple[str, ...]] = ()
    """The kinds of side resource, in the order in which to delete them. Other kinds go last."""

    @abstractmethod
    def delete(self, instance: Instance) -> None:
        """Delete exactly this instance, by its id. It must be safe to call again."""

    def list_resources(self) -> Iterable[Resource]:
        """Return all side resources, or raise. The list may include other people's."""
        return ()

    def delete_resource(self, resource: Resource) -> None:
        """Delete a side resource whose instance is already gone. It must be safe to call again."""
        raise Unsupported(f"the driver lists a {resource.kind} but cannot delete it")

    @final
    def remove(
        self, owner: Owner, instances: Sequence[Instance], resources: Sequence[Resource] = ()
    ) -> None:
        """Take one step in removing what is left of a node.

        It deletes the instances or, if none is left, the side resources. It deletes nothing unless
        every one of them carries the tags of `owner`.
        """
        things: list[Instance | Resource] = [*instances, *resources]
        for thing in things:
            if Owner.of(thing.tags) != owner:
                raise Rejected(f"{thing.id} does not carry the tags of node {owner.node}")
        for instance in instances:
            with suppress(NotFound), self.driver.call():
                self.delete(instance)
        if instances:
            return
        rank = {kind: position for position, kind in enumerate(self.resource_order)}
        for resource in sorted(resources, key=lambda each: rank.get(each.kind, len(rank))):
            with suppress(NotFound), self.driver.call():
                self.delete_resource(resource)
