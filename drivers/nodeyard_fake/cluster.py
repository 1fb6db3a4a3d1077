"""The fake cloud's cluster: servers join it as hosts, and a plain scheduler places its work."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nodeyard.sdk import Host, ScaleManager, Workload, shortfall, subtract
from nodeyard_fake.cloud import FakeCloud
from nodeyard_fake.scheduler import load_of
from nodeyard_fake.storage import HOST, SERVER, WORKLOAD, Thing

if TYPE_CHECKING:
    from nodeyard_fake.driver import FakeDriver


class FakeScaler(ScaleManager):
    driver: "FakeDriver"

    def list_hosts(self) -> Iterable[Host]:
        cloud = self.driver.api()
        with cloud.call("list host"):
            _advance(cloud)
            return [
                Host(
                    id=host.id,
                    name=host.name or host.id,
                    instance_id=host.parent,
                    addresses=(host.address,) if host.address else (),
                    capacity=host.size,
                    alive=host.reachable,
                    cordoned=host.cordoned,
                )
                for host in cloud.things(HOST)
            ]

    def list_workloads(self) -> Iterable[Workload]:
        cloud = self.driver.api()
        with cloud.call("list workload"):
            return [
                Workload(
                    id=each.id,
                    host=each.parent,
                    cost=each.size,
                    ignorable=each.ignorable,
                    pinned=each.pinned,
                )
                for each in cloud.things(WORKLOAD)
            ]

    def set_cordon(self, host: Host, closed: bool) -> None:
        cloud = self.driver.api()
        with cloud.call("cordon host" if closed else "uncordon host"):
            cloud.change(host.id, cordoned=closed)

    def drain(self, host: Host, workloads: Sequence[Workload]) -> None:
        cloud, asked = self.driver.api(), {workload.id for workload in workloads}
        with cloud.call("drain host"):
            for each in cloud.things(WORKLOAD):
                if each.id in asked and each.parent == host.id and not each.pinned:
                    cloud.change(each.id, parent=None)

    def forget(self, host: Host) -> None:
        self.driver.api().delete(HOST, host.id)


def _advance(cloud: FakeCloud) -> None:
    servers = {server.id: server for server in cloud.things(SERVER)}
    for server in servers.values():
        if server.joins_at is not None and server.joins_at <= cloud.now() and not server.fault:
            cloud.change(server.id, joins_at=None)
            cloud.plant(HOST, name=server.name, parent=server.id, size=load_of(server.cost))
    for host in cloud.things(HOST):
        if host.parent and host.parent not in servers and host.reachable:
            cloud.change(host.id, reachable=False)
    for workload in cloud.things(WORKLOAD):
        if workload.parent is None and (place := _place_for(cloud, workload)):
            cloud.change(workload.id, parent=place)


def _place_for(cloud: FakeCloud, workload: Thing) -> str | None:
    for host in cloud.things(HOST):
        there = (each.size for each in cloud.things(WORKLOAD) if each.parent == host.id)
        free = subtract(dict.fromkeys(workload.size, 0) | host.size, *there)
        if host.reachable and not host.cordoned and not shortfall(workload.size, free):
            return host.id
    return None
