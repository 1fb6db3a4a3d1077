"""The real control planes of `tools/lab`."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.installing import call
from tests.support.processes import ROOT


class Lab:
    def __init__(self, name, **settings):
        self.directory = Path(tempfile.gettempdir(), f"{name}-lab")
        self._program = ROOT / "tools" / "lab" / f"{name}-lab"
        self._env = os.environ | settings | {"LAB_DIR": str(self.directory)}

    def run(self, *arguments):
        """Run one of the lab's commands, which must succeed."""
        return call(self._program, *arguments, env=self._env)

    @contextmanager
    def running(self):
        """Start the lab, or fail. One that was up already stays up, to spare a developer time."""
        status = subprocess.run(
            [self._program, "status"], env=self._env, capture_output=True, check=False
        )
        try:
            self.run("up")
            yield self
        finally:
            if status.returncode:
                self.run("down")
