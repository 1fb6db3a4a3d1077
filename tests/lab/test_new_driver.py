"""From nothing to an installed, tested driver, as its author would go."""

import json
import subprocess

from tests.support.installing import call, environment_with
from tests.support.processes import PATIENCE


def test_a_generated_driver_installs_passes_the_kit_and_serves_a_lease(wheel, tmp_path):
    programs = environment_with(tmp_path / "venv", wheel)
    nodeyard, package = programs / "nodeyard", tmp_path / "nodeyard-acme-cloud"

    call(nodeyard, "driver", "new", "acme-cloud", cwd=tmp_path)
    call(programs / "pip", "install", "--quiet", ".[test]", cwd=package)
    assert "20 passed, 30 skipped" in call(programs / "pytest", cwd=package)
    report = call(nodeyard, "driver", "check", "-c", "nodeyard.yaml", "example", cwd=package)
    assert report.endswith("20 passed, 0 failed, 30 skipped\n")
    listed = json.loads(call(nodeyard, "driver", "list", "--json"))["items"][0]
    assert (listed["name"], listed["distribution"]) == ("acme-cloud", "nodeyard-acme-cloud")

    config = package / "nodeyard.yaml"
    with subprocess.Popen(
        [nodeyard, "serve", "-c", config], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert "is listening" in server.stderr.readline()
            lease = json.loads(call(nodeyard, "lease", "create", "-c", config, "small", "--json"))
        finally:
            server.terminate()
            server.communicate(timeout=PATIENCE)
    assert (lease["state"], lease["nodes"][0]["provider"]) == ("active", "example")
