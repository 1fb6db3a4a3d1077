import pytest

from tests.lab.kubernetes.cluster import POD, Host, Kubectl, Place
from tests.lab.kubernetes.scene import Scene


@pytest.fixture(scope="session")
def kubectl(kubernetes_lab):
    return Kubectl(kubernetes_lab)


@pytest.fixture
def place(kubectl, tmp_path):
    with Place(kubectl, tmp_path) as own:
        yield own


@pytest.fixture
def host(place, kubectl):
    host = Host(kubectl)
    place.callback(kubectl, "delete", "node", host.name)
    place.callback(host.stop)
    kubectl("cordon", host.name)
    return host


@pytest.fixture
def scene(kubectl, tmp_path):
    with Scene(kubectl, tmp_path) as own:
        yield own


@pytest.fixture(scope="session", autouse=True)
def stranded(kubectl, tmp_path_factory):
    """A provider, and its pod on a host that has died. The cluster takes a while to notice,
    so the host dies before the first test."""
    with Place(kubectl, tmp_path_factory.mktemp("stranded")) as place:
        kubectl.lab.run("start-node", "4")
        place.callback(kubectl, "delete", "node", "node-4")
        try:
            kubectl("cordon", "node-4")
            never_evicted = {"tolerations": [{"operator": "Exists"}]}
            provider = place.provider(
                doomed=POD | never_evicted | {"pod-spec": {"nodeName": "node-4"}}
            )
            instance = provider.ready("doomed")
        finally:
            kubectl.lab.run("stop-node", "4")
        yield provider, instance
