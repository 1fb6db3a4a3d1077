"""Cinder: volumes, which hold no data."""

from openstack_lab.config import Options, login, write_service_config
from openstack_lab.lab import ADDRESS, Lab
from openstack_lab.packages import unpacked
from openstack_lab.programs import program
from openstack_lab.supervisor import Supervisor

# Cinder's own fake driver would write images to /dev/mapper, and is never full.
_DRIVER = """\
from cinder.tests.fake_driver import FakeLoggingVolumeDriver
class Driver(FakeLoggingVolumeDriver):
    def ignore(self, *args, **kwargs):
        pass
    copy_image_to_volume = copy_volume_to_image = ignore
    def _update_volume_stats(self):
        super()._update_volume_stats()
        (pool,) = self._stats["pools"]
        pool.update(total_capacity_gb=100_000, free_capacity_gb=100_000, reserved_percentage=0)
"""


def start(lab: Lab, supervisor: Supervisor) -> None:
    lab.write("python/lab_volumes.py", _DRIVER)
    _configure(lab)
    supervisor.set_up("cinder", program(lab, "cinder-manage", "db", "sync"))
    for name in ("cinder-scheduler", "cinder-volume"):
        supervisor.start(name, program(lab, name))
    supervisor.start("cinder", program(lab, "cinder-api"))


def _configure(lab: Lab) -> None:
    sections: dict[str, Options] = {
        "DEFAULT": {
            "osapi_volume_listen": ADDRESS,
            "osapi_volume_listen_port": lab.ports["cinder"],
            "osapi_volume_workers": 1,
            "osapi_max_limit": lab.settings.page_size,
            "api_paste_config": unpacked(lab) / "usr/share/cinder-common/api-paste.ini",
            "auth_strategy": "keystone",
            "enabled_backends": "fake",
            "periodic_fuzzy_delay": 0,
            "scheduler_driver_init_wait_time": 1,
            "allow_availability_zone_fallback": True,
        },
        "fake": {
            "volume_driver": "lab_volumes.Driver",
            "target_helper": "fake",
            "target_ip_address": ADDRESS,
        },
        "nova": login(lab),
        "service_user": {**login(lab), "send_service_user_token": True},
    }
    write_service_config(lab, "cinder", sections)
