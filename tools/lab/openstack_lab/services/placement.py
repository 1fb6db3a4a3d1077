"""Placement: what each hypervisor has, and what is in use."""

from openstack_lab.config import Options, database_url, write_service_config
from openstack_lab.lab import Lab
from openstack_lab.programs import web_server
from openstack_lab.supervisor import Supervisor


def start(lab: Lab, supervisor: Supervisor) -> None:
    sections: dict[str, Options] = {
        "api": {"auth_strategy": "keystone"},
        "placement_database": {
            "connection": database_url(lab, "placement"),
            "sync_on_startup": True,
        },
    }
    write_service_config(lab, "placement", sections)
    command = web_server(lab, "placement", module="placement.wsgi", factory="init_application")
    supervisor.start("placement", command, {"OS_PLACEMENT_CONFIG_DIR": f"{lab.directory}/etc"})
