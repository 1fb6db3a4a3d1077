"""Nova: servers, on three hypervisors that boot a guest only for the flavor `guest`."""

from pathlib import Path
from types import MappingProxyType

from openstack_lab.api import Api
from openstack_lab.config import (
    Options,
    database_url,
    login,
    unscoped_login,
    write_ini,
    write_service_config,
)
from openstack_lab.lab import ADDRESS, Lab
from openstack_lab.packages import unpacked
from openstack_lab.programs import program
from openstack_lab.supervisor import Supervisor

ZONE_OF_HOST = MappingProxyType({"compute1": "az1", "compute2": "az1", "compute3": "az2"})

_HYPERVISOR = Path(__file__).parents[2] / "openstack_hypervisor.py"
# Nova looks for a compute driver only in its own package.
_COMPUTE = """\
from nova.cmd.compute import main
import nova.virt
nova.virt.__path__.append("{folder}")
"""


def prepare(lab: Lab, supervisor: Supervisor) -> None:
    _configure(lab)
    manage = program(lab, "nova-manage")
    supervisor.set_up("nova-api-database", [*manage, "api_db", "sync"])
    supervisor.set_up(
        "nova-cells",
        [*manage, "cell_v2", "map_cell0"],
        [*manage, "cell_v2", "create_cell", "--name=cell1"],
    )
    supervisor.set_up("nova-database", [*manage, "db", "sync"])


def start(lab: Lab, supervisor: Supervisor) -> None:
    for name in ("nova-conductor", "nova-scheduler"):
        supervisor.start(name, program(lab, name))
    supervisor.start("nova", program(lab, "nova-api"))
    folder = lab.write("python/lab_hypervisor.py", _HYPERVISOR.read_text()).parent
    lab.write("python/lab_compute.py", _COMPUTE.format(folder=folder))
    for host in ZONE_OF_HOST:
        config = write_ini(lab, f"etc/{host}.conf", {"DEFAULT": {"host": host}})
        command = program(lab, "nova-compute", f"--config-file={config}", module="lab_compute")
        supervisor.start(host, command)


def start_second_api(lab: Lab, supervisor: Supervisor) -> None:
    """Serve the same cloud on another port, with unified limits and soft delete turned on."""
    endpoints = Api(lab, "admin").listing("keystone", "/v3/endpoints", "endpoints")
    (endpoint,) = (each for each in endpoints if each["url"].startswith(lab.url("nova")))
    admin = {"username": "admin", "password": lab.passwords["admin"], "system_scope": "all"}
    sections: dict[str, Options] = {
        "DEFAULT": {
            "osapi_compute_listen_port": lab.ports["nova-unified"],
            "reclaim_instance_interval": 86_400,
        },
        "quota": {"driver": "nova.quota.UnifiedLimitsDriver"},
        "oslo_limit": {**unscoped_login(lab), **admin, "endpoint_id": endpoint["id"]},
    }
    config = write_ini(lab, "etc/nova-unified.conf", sections)
    supervisor.start("nova-unified", program(lab, "nova-api", f"--config-file={config}"))


def _configure(lab: Lab) -> None:
    public: Options = {"valid_interfaces": "public"}
    sections: dict[str, Options] = {
        "DEFAULT": {
            "enabled_apis": "osapi_compute",
            "osapi_compute_listen": ADDRESS,
            "osapi_compute_listen_port": lab.ports["nova"],
            "osapi_compute_workers": 1,
            "metadata_listen": ADDRESS,
            "compute_driver": "lab_hypervisor.Driver",
            "instances_path": lab.directory / "data/nova",
            "sync_power_state_interval": -1,
            "periodic_fuzzy_delay": 0,
        },
        "api": {"max_limit": lab.settings.page_size},
        "api_database": {"connection": database_url(lab, "nova_api")},
        "wsgi": {"api_paste_config": unpacked(lab) / "usr/share/nova-common/api-paste.ini"},
        "conductor": {"workers": 1},
        "scheduler": {"workers": 1, "discover_hosts_in_cells_interval": 2},
        # Its cache can keep a server that lost a race for a host, and bar the host for minutes.
        "filter_scheduler": {"track_instance_changes": False},
        "compute": {"live_migration_wait_for_vif_plug": False},
        "vnc": {"enabled": False},
        "notifications": {"notification_format": "unversioned"},
        "service_user": {**login(lab), "send_service_user_token": True},
        "glance": public,
        "neutron": login(lab) | public,
        "placement": login(lab) | public,
        "cinder": login(lab),
    }
    write_service_config(lab, "nova", sections)
