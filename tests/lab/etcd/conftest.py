import uuid
from contextlib import closing

import pytest

from nodeyard.store.gateway import Gateway
from tests.support.etcd import Etcd


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    """One member, shared. A test that harms members starts its own."""
    with Etcd(tmp_path_factory.mktemp("etcd")) as running:
        yield running


@pytest.fixture
def etcd_url(etcd):
    """A prefix that no other test uses."""
    return etcd.url(uuid.uuid4().hex)


@pytest.fixture
def gateway(etcd_url):
    with closing(Gateway(etcd_url)) as gateway:
        yield gateway
