"""Glance: images, kept in files."""

from openstack_lab.config import Options, write_service_config
from openstack_lab.lab import ADDRESS, Lab
from openstack_lab.packages import unpacked
from openstack_lab.programs import program
from openstack_lab.supervisor import Supervisor


def start(lab: Lab, supervisor: Supervisor) -> None:
    _configure(lab)
    supervisor.set_up("glance", program(lab, "glance-manage", "db", "sync"))
    supervisor.start("glance", program(lab, "glance-api"))


def _configure(lab: Lab) -> None:
    sections: dict[str, Options] = {
        "DEFAULT": {
            "bind_host": ADDRESS,
            "bind_port": lab.ports["glance"],
            "workers": 0,
            "api_limit_max": lab.settings.page_size,
            "enabled_backends": "file:file",
            "enabled_import_methods": "[glance-direct]",
        },
        "paste_deploy": {
            "flavor": "keystone",
            "config_file": unpacked(lab) / "usr/share/glance-common/glance-api-paste.ini",
        },
        "glance_store": {"default_backend": "file"},
    }
    for store in ("file", "os_glance_staging_store", "os_glance_tasks_store"):
        sections[store] = {"filesystem_store_datadir": lab.directory / "data/glance" / store}
    write_service_config(lab, "glance", sections)
