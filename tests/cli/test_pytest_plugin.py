"""The marker and the fixture that lease nodes, in real runs of pytest."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.docs import blocks_of
from tests.support.processes import PATIENCE, eventually
from tests.support.teams import as_a_user, serve_local_nodes

OUTCOMES = """
import pytest

pytestmark = pytest.mark.nodeyard("small")

@pytest.fixture
def broken(nodeyard_lease):
    raise RuntimeError

@pytest.mark.nodeyard({"large": 2}, ttl="9m", metadata={"team": "db"})
def test_passes(nodeyard_lease):
    assert [node.label for node in nodeyard_lease.nodes] == ["large", "large"]

def test_fails(nodeyard_lease):
    assert False

def test_is_never_set_up(broken):
    pass

def test_loses_its_lease(nodeyard_lease, nodeyard_lease_client):
    nodeyard_lease_client.release(nodeyard_lease.id)

@pytest.mark.nodeyard("huge")
def test_is_refused(nodeyard_lease):
    pass

@pytest.mark.nodeyard
def test_names_no_label(nodeyard_lease):
    pass
"""

ENDLESS = """
import pathlib, time, pytest

@pytest.mark.nodeyard("small")
def test_endless(nodeyard_lease):
    pathlib.Path("started").touch()
    time.sleep(999)
"""


def start_pytest(yard, source, *options, env):
    (yard.directory / "test_it.py").write_text(source)
    plugins = ["-p", "nodeyard.pytest_plugin", *(["-p", "xdist.plugin"] * ("-n" in options))]
    return subprocess.Popen(
        [sys.executable, "-m", "pytest", "--strict-markers", *plugins, *options, "test_it.py"],
        cwd=yard.directory,
        env=os.environ | env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},  # others are slow to load
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    )


def run_pytest(yard, source, *options, env):
    return start_pytest(yard, source, *options, env=env).communicate(timeout=PATIENCE)[0]


def test_every_outcome_releases_the_lease_also_under_xdist(yard):
    report = run_pytest(yard, OUTCOMES, "-n", "2", env=as_a_user(yard.fake().start()))
    assert "1 failed, 2 passed, 4 errors" in report, report
    for cause in ("the lease was lost", "can never be served", "needs a marker"):
        assert cause in report
    leases = {lease.metadata["test"].split("::")[1]: lease for lease in yard.client.leases()}
    assert [lease.state for lease in leases.values()] == ["released"] * 4
    assert f"lease {leases['test_fails'].id}: node n-" in report
    passed = leases["test_passes"]
    assert (passed.ttl_seconds, passed.metadata["team"]) == (540, "db")
    eventually(lambda: not yard.instances())


def test_the_nodes_of_failed_tests_can_be_held(yard):
    env = as_a_user(yard.fake().start())
    report = run_pytest(yard, OUTCOMES, "--nodeyard-hold-for=10m", env=env)
    held = list(yard.client.nodes(states=["held"]))
    assert len(held) == 2, report
    assert all(f"{node.id} (small on sandbox) is held for 10m" in report for node in held)
    assert "--nodeyard-hold-for: " in run_pytest(yard, "", "--nodeyard-hold-for=soon", env=env)


@pytest.mark.parametrize(
    ("options", "waiting"), [((), False), ((), True), (("-n", "1"), False)], ids=str
)
def test_ctrl_c_releases_the_lease(yard, options, waiting):
    client = yard.fake().start().client
    if waiting:
        client.pause_provider("sandbox")
    with start_pytest(yard, ENDLESS, *options, env=as_a_user(yard)) as run:
        eventually(lambda: list(client.leases()) if waiting else list(yard.directory.glob("star*")))
        os.killpg(run.pid, signal.SIGINT)
        report, _ = run.communicate(timeout=PATIENCE)
    assert [lease.state for lease in client.leases()] == ["released"], report


def test_the_server_comes_from_the_option_then_the_environment_then_the_ini(yard):
    user, wrong = as_a_user(yard.fake().start()), "http://127.0.0.1:1"

    def report(option, variable, ini):
        options = ["-k", "passes", f"--nodeyard-url={option}", f"-onodeyard_url={ini}"]
        return run_pytest(yard, OUTCOMES, *options, env=user | {"NODEYARD_URL": variable})

    assert "1 passed" in report(yard.url, wrong, wrong)
    assert f"nodeyard: cannot reach a Nodeyard server at {wrong}" in report("", wrong, yard.url)
    assert "1 passed" in report("", "", yard.url)


def test_the_examples_in_the_docs_pass(yard):
    examples = "\n".join(blocks_of("docs/using/pytest.md", "python"))
    report = run_pytest(yard, examples, env=as_a_user(serve_local_nodes(yard)))
    assert "3 passed" in report, report
    assert {lease.state for lease in yard.client.leases()} == {"released"}
