from contextlib import closing

import pytest

from tests.support.processes import Yard, eventually
from tests.support.teams import serve_local_nodes


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A real server with local nodes, which a module's tests share."""
    with closing(Yard(tmp_path_factory.mktemp("served"))) as yard:
        yield serve_local_nodes(yard)


@pytest.fixture
def node(served):
    lease = served.client.acquire("small")
    yield lease.nodes[0].id
    served.client.release(lease.id)
    eventually(lambda: not served.local_files())
