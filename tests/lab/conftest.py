import shutil
import sys
from contextlib import closing

import pytest

from tests.support.installing import call
from tests.support.labs import Lab
from tests.support.openstack import Project
from tests.support.processes import ROOT


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository with what a commit of the working tree would hold."""
    target = tmp_path_factory.mktemp("repository")
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listed.split("\0")):
        if (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, target / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "A copy")):
        call("git", *identity, *step, cwd=target)
    return target


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, so that both are known to be complete."""
    output = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", output, repository)
    (built,) = output.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def kubernetes_lab():
    with Lab("kubernetes").running() as lab:
        yield lab


@pytest.fixture(scope="session")
def openstack_lab():
    # Short pages, so that a handful of servers is enough to test paging.
    with Lab("openstack", LAB_WITH="cinder swift", LAB_PAGE_SIZE="4").running() as lab:
        yield lab


@pytest.fixture(scope="session")
def openstack_projects(openstack_lab):
    with closing(Project(openstack_lab, "lab")) as member:
        member.clear()
        with closing(Project(openstack_lab, "lab-admin")) as admin:
            yield member, admin


@pytest.fixture
def project(openstack_projects):
    """The OpenStack project that the driver works in. Each test finds it empty."""
    member, admin = openstack_projects
    with admin.undoing, member.undoing:
        yield member
        member.clear()


@pytest.fixture
def admin(openstack_projects, project):
    return openstack_projects[1]
