"""The kinds of lease, and the rules for each kind that the engine's core needs."""

import enum


class LeaseKind(enum.Enum):
    """Every kind but CLIENT is a managed lease: Nodeyard holds it itself, and it never expires."""

    CLIENT = enum.auto()
    STACK_MEMBER = enum.auto()
    CLUSTER_WORKER = enum.auto()
    IMAGE_CHECK = enum.auto()
    RUNNER = enum.auto()

    @property
    def is_managed(self) -> bool:
        return self is not LeaseKind.CLIENT

    @property
    def is_long_term(self) -> bool:
        """Whether it keeps its node indefinitely, so that nobody should wait for that capacity."""
        return self in (LeaseKind.STACK_MEMBER, LeaseKind.CLUSTER_WORKER)

    @property
    def works_before_ready(self) -> bool:
        """Whether its machine can take work while it is still launching, and so gets no probe."""
        return self is LeaseKind.CLUSTER_WORKER

    @property
    def tests_image(self) -> bool:
        """Whether its node boots a new image version to test it before other leases use it."""
        return self is LeaseKind.IMAGE_CHECK
