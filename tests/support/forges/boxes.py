"""The local driver without its limit of one node for each core."""

import os
from dataclasses import replace

from nodeyard.sdk import DriverError
from nodeyard_local.driver import LocalDriver, LocalLauncher
from nodeyard_local.machine import host_name


class _Launcher(LocalLauncher):
    def launch(self, spec):
        cores = {str(core): 1 for core in os.sched_getaffinity(0)}
        return super().launch(
            replace(spec, host=host_name([]), allocation={"cpumem": {"cpu_map": cores}})
        )

    def execute(self, instance, command):
        if "BOXES_ARE_OUT_OF_REACH" in os.environ:
            raise DriverError("no route to the node")
        return super().execute(instance, command)


class Boxes(LocalDriver):
    launcher, quota, inventory = _Launcher, None, None
