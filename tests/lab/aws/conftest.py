import getpass
from contextlib import closing

import pytest

from tests.support.sshd import Sshd, make_key


@pytest.fixture(scope="session")
def aws_server():
    from tests.support.aws import StandIn  # moto is slow to import

    with closing(StandIn()) as stand_in:
        yield stand_in


@pytest.fixture
def aws(aws_server):
    aws_server.reset()
    return aws_server


@pytest.fixture
def guest(aws, yard, tmp_path):
    """An sshd that stands in for every instance, and a config whose label `small` reaches it."""
    keys = "AuthorizedKeysFile {directory}/authorized_keys {directory}/.ssh/authorized_keys"
    sshd = Sshd(tmp_path / "guest", make_key(tmp_path / "key"), settings=keys)
    aws.host_keys, aws.prices = [sshd.host_key], {"m5.large": 0.096}
    login = {"user": getpass.getuser(), "ssh-port": sshd.port, "markets": ["spot", "on-demand"]}
    section = {
        "driver": "aws",
        "poll-interval": "0.1s",
        "idle-poll-interval": "0.5s",
        "options": aws.options(**{"identity-file": "key", "listing-lag": "0.2s"}),
        "labels": {"small": aws.label(**login)},
    }
    yard.configure({"ec2": section})
    yield sshd
    sshd.stop()
