"""Print the median seconds that Nova's default filters and weighers take over some hosts.

It runs under the Python that has Nova. The database and Placement are left out, to Nova's gain.
"""

import statistics
import sys
import time

from nova import config, objects

objects.register_all()
config.parse_args(["nova"], default_config_files=[], configure_db=False, init_rpc=False)

from nova.scheduler.host_manager import HostManager, HostState  # noqa: E402
from oslo_utils import timeutils  # noqa: E402


class Manager(HostManager):
    def _init_aggregates(self) -> None:
        pass

    def _init_instance_info(self) -> None:
        pass

    def refresh_cells_caches(self) -> None:
        pass


def host(number: int) -> HostState:
    state = HostState(f"h{number}", f"h{number}", None)
    state.vcpus_total, state.vcpus_used = 64, number % 60
    state.total_usable_ram_mb, state.free_ram_mb = 262_144, 4096 * (4 + number % 60)
    state.cpu_allocation_ratio = state.ram_allocation_ratio = 1.0
    state.metrics, state.supported_instances = [], []
    state.service = {"disabled": False, "last_seen_up": timeutils.utcnow(), "created_at": None}
    return state


def main() -> None:
    manager, hosts = Manager(), [host(number) for number in range(int(sys.argv[1]))]
    request = objects.RequestSpec(
        instance_uuid="00000000-0000-0000-0000-000000000001",
        flavor=objects.Flavor(vcpus=2, memory_mb=4096, extra_specs={}),
        image=objects.ImageMeta(properties=objects.ImageMetaProps()),
        scheduler_hints={},
    )
    for field in ("instance_group", "pci_requests", "ignore_hosts", "force_hosts", "force_nodes"):
        setattr(request, field, None)
    request.requested_destination = None
    seconds = []
    for _ in range(9):
        began = time.perf_counter()
        weighed = manager.get_weighed_hosts(manager.get_filtered_hosts(hosts, request), request)
        seconds.append(time.perf_counter() - began)
        if len(weighed) != len(hosts):
            raise RuntimeError("a filter turned hosts away")
    print(statistics.median(seconds))


if __name__ == "__main__":
    main()
