"""The unit, under systemd's own checks. Its commands are run here, since no systemd runs them."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.installing import call
from tests.support.processes import ROOT, eventually

UNIT = (ROOT / "etc/systemd/nodeyard.service").read_text()


def installed(yard):
    text = UNIT.replace("/opt/nodeyard/bin", str(Path(sys.executable).parent))
    path = yard.directory / "nodeyard.service"
    path.write_text(text.replace("/etc/nodeyard", str(yard.directory)))
    return path


def test_systemd_finds_no_fault_and_rates_it_as_confined(yard):
    unit = installed(yard)
    # It only warns of a key or a value that it ignores, and then exits with 0.
    verdict = call("sh", "-c", 'systemd-analyze verify --man=no "$0" 2>&1', unit)
    assert "nodeyard" not in verdict
    call("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


def test_its_commands_start_and_reload_a_server_and_a_bad_file_fails_the_reload(yard):
    unit = installed(yard.fake()).read_text()

    def commands(key):
        return [shlex.split(line) for line in re.findall(f"^{key}=(.*)", unit, re.MULTILINE)]

    def reload():
        for words in commands("ExecReload"):
            argv = [word.replace("$MAINPID", str(server.pid)).replace("$$", "$") for word in words]
            if status := subprocess.run(argv, capture_output=True, check=False).returncode:
                return status
        return 0

    (start,), journal = commands("ExecStart"), yard.directory / "journal"
    assert "StandardOutput=null\nStandardError=journal\n" in unit
    with journal.open("w") as log:
        server = subprocess.Popen(start, stdout=subprocess.PIPE, stderr=log, text=True)
    try:
        eventually(lambda: "listening" in journal.read_text())
        assert reload() == 0
        eventually(lambda: "config.reloaded" in journal.read_text())
        yard.config.write_text("providers: [")
        assert reload() == 2
    finally:
        server.terminate()
        link = server.communicate()[0].split()[-1]
    assert server.returncode == 0
    assert link.startswith("http")
    assert link[-16:] not in journal.read_text()
    refused = subprocess.run(start, capture_output=True, check=False)
    assert f"RestartPreventExitStatus={refused.returncode}\n" in unit
