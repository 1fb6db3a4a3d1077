"""The first examples that a newcomer meets, run as they are written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.docs import blocks_of
from tests.support.processes import PATIENCE, ROOT

_, ONE_COMMAND, WITH_A_SERVER, _ = blocks_of("README.md", "sh")


def test_the_examples_of_the_readme_work(yard):
    (etc := yard.directory / "etc").mkdir()
    config = (ROOT / "etc/nodeyard.yaml").read_text()
    (etc / "nodeyard.yaml").write_text(config.replace(":8642", ":0"))
    shutil.copy(ROOT / "README.md", yard.directory)
    (yard.directory / "readme.py").write_text(*blocks_of("README.md", "python"))
    release = "nodeyard -c etc/nodeyard.yaml lease release $(nodeyard -c etc/nodeyard.yaml lease"
    script = f"""set -e
        {ONE_COMMAND}
        trap 'kill $! && wait' EXIT
        {WITH_A_SERVER}
        {release} list --state active | grep -o '^l-[a-z0-9-]*')
        python readme.py
    """
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=yard.directory,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    lines = (ROOT / "README.md").read_text().count("\n")
    assert f"{lines} README.md" in done.stdout
    assert os.uname().release in done.stdout


def test_the_example_of_the_client_works(yard, monkeypatch, capsys):
    yard.local().start()
    monkeypatch.setenv("NODEYARD_URL", yard.url)
    monkeypatch.setenv("NODEYARD_TOKEN", yard.token)
    first, detached = blocks_of("docs/using/client.md", "python")
    exec(first, {})
    assert capsys.readouterr().out.count(os.uname().nodename) == 2
    exec(detached, {})
    assert capsys.readouterr().out == "stdout b'1\\n2\\n3\\n'\n0\n"
