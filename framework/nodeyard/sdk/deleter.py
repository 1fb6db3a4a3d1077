"""Removing instances and what was made beside them."""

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

    A delete need not wait for its effect: the framework repeats it until listings stop showing
    the thing. Raising `NotFound` counts as success.
    """

    resource_order: ClassVar[tuple[str, ...]] = ()
    """Kinds of side resource, in the order in which they can go. Unnamed kinds go last."""

    @abstractmethod
    def delete(self, instance: Instance) -> None:
        """Delete this very instance, by its id. Repeatable."""

    def list_resources(self) -> Iterable[Resource]:
        """Return the side resources, or raise. Other people's may be among them."""
        return ()

    def delete_resource(self, resource: Resource) -> None:
        """Delete a side resource. Its instance is gone by now. Repeatable."""
        raise Unsupported(f"the driver lists a {resource.kind} but cannot delete it")

    @final
    def remove(
        self, owner: Owner, instances: Sequence[Instance], resources: Sequence[Resource] = ()
    ) -> None:
        """Take one step in removing what is left of a node.

        Deletes the instances, or the side resources once no instance is left to use them.
        Touches nothing unless all of it carries the tags of `owner`.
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
