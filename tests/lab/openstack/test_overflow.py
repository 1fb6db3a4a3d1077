"""One config with both labs."""

from tests.lab.kubernetes.cluster import SMALL, Kubectl, Place
from tests.support.openstack import provider, quota
from tests.support.processes import eventually


def test_leases_overflow_from_a_full_provider_to_the_other_and_come_back(
    openstack_lab, kubernetes_lab, project, admin, yard, tmp_path
):
    with (
        Place(Kubectl(kubernetes_lab), tmp_path) as place,
        quota(admin, project, "compute", instances=2),
    ):
        place.quota("room", {"pods": "2"})
        providers = {
            "cloud": provider(openstack_lab, priority=1),
            "cluster": place.section({"small": SMALL}, priority=2),
        }
        client = yard.configure(providers).start().client
        leases = [client.acquire("small") for _ in range(4)]
        assert [each.nodes[0].provider for each in leases] == ["cloud"] * 2 + ["cluster"] * 2
        assert (len(project.all("servers")), len(place.pods())) == (2, 2)

        waiting = client.create_lease("small", wait=1)
        told = yard.cli("explain", waiting.id).stdout
        assert "cloud is short of instances" in told
        assert "cluster is short of instances" in told
        client.release(leases[0].id)
        assert client.get_lease(waiting.id, wait=60).nodes[0].provider == "cloud"

        for lease in (*leases, waiting):
            client.release(lease.id)
        eventually(lambda: not list(client.nodes()))
        assert (project.all("servers"), place.pods()) == ([], [])
