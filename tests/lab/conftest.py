import shutil
import sys

import pytest

from tests.support.installing import call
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
