from contextlib import closing

import pytest


@pytest.fixture(scope="session")
def aws_server():
    from tests.support.aws import StandIn  # moto is slow to import

    with closing(StandIn()) as stand_in:
        yield stand_in


@pytest.fixture
def aws(aws_server):
    aws_server.reset()
    return aws_server
