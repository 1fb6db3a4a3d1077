"""The main job, from each way of getting Nodeyard."""

import shutil
import zipfile

import pytest

from tests.support.installing import call, environment_with


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_does_the_main_job(source, wheel, repository, tmp_path):
    requirement = wheel if source == "wheel" else f"git+file://{repository}"
    programs = environment_with(tmp_path / "venv", requirement)
    shutil.copy(repository / "etc/nodeyard.yaml", tmp_path)

    command = (programs / "nodeyard", "run", "-c", "nodeyard.yaml", "small", "--", "nproc")
    assert call(*command, cwd=tmp_path, input="") == "1\n"
    assert list(tmp_path.glob("state/drivers/local/*/*")) == []


def test_the_wheel_has_every_module_and_nothing_else(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = call("git", "ls-files", "framework", "drivers", cwd=repository).split()
    assert packed == {name.partition("/")[2] for name in sources}


def test_make_run_works_in_a_clean_clone_and_leaves_it_clean(repository, tmp_path):
    call("git", "clone", repository, tmp_path / "clone")
    assert "Hello from node n-" in call("make", "run", cwd=tmp_path / "clone", input="")
    assert call("git", "status", "--porcelain", cwd=tmp_path / "clone") == ""
