"""Neutron: networks, ports and floating IPs, with no data plane."""

from openstack_lab.config import Options, login, write_ini, write_service_config
from openstack_lab.lab import ADDRESS, Lab
from openstack_lab.packages import unpacked
from openstack_lab.programs import program
from openstack_lab.supervisor import Supervisor

# Nova refuses a port that is not bound, and the stock ML2 drivers need a switch to bind one.
_DRIVER = """\
from neutron_lib.plugins.ml2 import api
class BindAll(api.MechanismDriver):
    connectivity = "l2"
    def initialize(self):
        pass
    def bind_port(self, context):
        context.set_binding(context.segments_to_bind[0]["id"], "other", {}, status="ACTIVE")
"""


def prepare(lab: Lab, supervisor: Supervisor) -> None:
    _add_driver(lab)
    _configure(lab)
    migrate = program(
        lab, "neutron-db-manage", "upgrade", "heads", module="neutron.db.migration.cli"
    )
    supervisor.set_up("neutron", migrate)


def start(lab: Lab, supervisor: Supervisor) -> None:
    command = program(lab, "neutron-server", module="neutron.cmd.eventlet.server")
    supervisor.start("neutron", command)


def _add_driver(lab: Lab) -> None:
    """Neutron finds its drivers by their entry points, so ours poses as an installed package."""
    metadata = "python/lab_ml2-1.dist-info"
    lab.write("python/lab_ml2.py", _DRIVER)
    lab.write(f"{metadata}/METADATA", "Metadata-Version: 2.1\nName: lab_ml2\nVersion: 1\n")
    drivers: Options = {"bind_all": "lab_ml2:BindAll"}
    write_ini(lab, f"{metadata}/entry_points.txt", {"neutron.ml2.mechanism_drivers": drivers})


def _configure(lab: Lab) -> None:
    sections: dict[str, Options] = {
        "DEFAULT": {
            "bind_host": ADDRESS,
            "bind_port": lab.ports["neutron"],
            "api_workers": 0,
            "rpc_workers": 0,
            "rpc_state_report_workers": 0,
            "api_paste_config": unpacked(lab) / "usr/share/neutron-common/api-paste.ini",
            "core_plugin": "ml2",
            "service_plugins": "router",
            "auth_strategy": "keystone",
            "dhcp_agent_notification": False,
            "pagination_max_limit": lab.settings.page_size,
        },
        "ml2": {
            "type_drivers": "local",
            "tenant_network_types": "local",
            "mechanism_drivers": "bind_all",
            "extension_drivers": "port_security",
        },
        "nova": login(lab),
        "placement": login(lab),
    }
    write_service_config(lab, "neutron", sections)
