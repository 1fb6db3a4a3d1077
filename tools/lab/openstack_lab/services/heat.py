"""Heat: stacks."""

from openstack_lab.config import Options, unscoped_login, write_service_config
from openstack_lab.lab import ADDRESS, Lab
from openstack_lab.packages import unpacked
from openstack_lab.programs import program
from openstack_lab.supervisor import Supervisor


def start(lab: Lab, supervisor: Supervisor) -> None:
    _configure(lab)
    supervisor.set_up("heat", program(lab, "heat-manage", "db_sync"))
    supervisor.start("heat-engine", program(lab, "heat-engine"))
    supervisor.start("heat", program(lab, "heat-api"))


def _configure(lab: Lab) -> None:
    sections: dict[str, Options] = {
        "DEFAULT": {
            "num_engine_workers": 1,
            "auth_encryption_key": lab.passwords["service"],
            "heat_metadata_server_url": lab.url("heat"),
        },
        "heat_api": {"bind_host": ADDRESS, "bind_port": lab.ports["heat"], "workers": 1},
        "trustee": unscoped_login(lab),
        "paste_deploy": {"api_paste_config": unpacked(lab) / "etc/heat/api-paste.ini"},
        "clients_keystone": {"auth_uri": lab.url("keystone")},
    }
    write_service_config(lab, "heat", sections)
