"""The order in which the lab comes up. Each step begins as soon as those that it needs are done."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter

from openstack_lab import contents, proof
from openstack_lab.lab import Lab
from openstack_lab.services import (
    cinder,
    glance,
    heat,
    keystone,
    mariadb,
    neutron,
    nova,
    placement,
    rabbitmq,
    swift,
)
from openstack_lab.supervisor import Supervisor

Step = Callable[[Lab, Supervisor], None]


def bring_up(lab: Lab) -> None:
    """After a failure no step begins, but those under way finish: a cut migration is ruined."""
    supervisor = Supervisor(lab)
    needs = dict(_steps(lab.settings.services))
    order = TopologicalSorter(needs)
    order.prepare()
    under_way: dict[Future[None], Step] = {}
    with ThreadPoolExecutor(len(needs)) as pool:
        while order.is_active():
            for step in order.get_ready():
                under_way[pool.submit(step, lab, supervisor)] = step
            for future in wait(under_way, return_when=FIRST_COMPLETED).done:
                future.result()
                order.done(under_way.pop(future))
    supervisor.check()


def _steps(services: Sequence[str]) -> Iterator[tuple[Step, list[Step]]]:
    """Yield each step with those that it needs."""
    identities = contents.add_identities
    yield mariadb.start, []
    yield rabbitmq.start, []
    yield keystone.start, [mariadb.start]
    yield identities, [keystone.start]
    yield placement.start, [mariadb.start]
    yield glance.start, [mariadb.start]
    yield contents.add_image, [glance.start, identities]
    yield neutron.prepare, [mariadb.start]
    yield neutron.start, [neutron.prepare, rabbitmq.start]
    yield contents.add_networks, [neutron.start, identities]
    yield nova.prepare, [mariadb.start]
    yield nova.start, [nova.prepare, rabbitmq.start, placement.start, identities]
    yield nova.start_second_api, [nova.start]
    yield contents.add_flavors_and_quotas, [nova.start]
    yield contents.add_zones, [nova.start]
    yield (
        proof.build_a_server,
        [
            contents.add_image,
            contents.add_networks,
            contents.add_flavors_and_quotas,
            contents.add_zones,
        ],
    )
    if "heat" in services:
        yield heat.start, [rabbitmq.start, identities]
    if "cinder" in services:
        yield cinder.start, [mariadb.start, rabbitmq.start]
    if "swift" in services:
        yield swift.start, []
