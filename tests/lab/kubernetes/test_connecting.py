"""Proxies and TLS, beside what kubectl makes of the same kubeconfig."""

import socket
import subprocess

import pytest

from nodeyard.sdk import AuthFailed
from tests.lab.kubernetes.cluster import NAMESPACE, SMALL, Kubectl
from tests.lab.kubernetes.proxy import HIDDEN, Proxy
from tests.lab.kubernetes.stand_in import StandIn
from tests.support.chains import TRUSTED, Chain, server_tls
from tests.support.etcd import free_ports
from tests.support.processes import eventually
from tests.support.sshd import Sshd, make_key


@pytest.fixture
def socks(tmp_path, place):
    """The URL of a real SOCKS proxy, which is `ssh -D`."""
    sshd = Sshd(tmp_path / "bastion", make_key(tmp_path / "key"))
    place.callback(sshd.stop)
    (port,) = free_ports(1)
    options = ["-F", "/dev/null", "-i", tmp_path / "key", "-p", str(sshd.port), "-q"]
    options += ["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-oBatchMode=yes"]
    ssh = place.enter_context(
        subprocess.Popen(["ssh", *options, "-ND", f"127.0.0.1:{port}", "127.0.0.1"])
    )
    place.callback(ssh.kill)

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listens)
    return f"socks5://127.0.0.1:{port}"


def test_a_job_and_a_namespaces_holder_work_through_socks(place, kubectl, yard, socks):
    kubeconfig = kubectl.write_kubeconfig(yard.directory / "proxied", **{"proxy-url": socks})
    labels = {"small": SMALL | {"cores": "500m"}, "sandbox": NAMESPACE}
    section = place.section(labels, {"kubeconfig": str(kubeconfig)})
    client = yard.configure({"k8s": section}).start().client
    lease = client.acquire("sandbox")
    name = lease.nodes[0].connection.details["namespace"]
    place.callback(kubectl, "delete", "namespace", "--wait=false", name)
    assert yard.cli("run", "small", "--", "cat", input=b"through\n").stdout == "through\n"

    holder = Kubectl(kubectl.lab, yard.directory / "holder")
    holder.kubeconfig.write_text(yard.cli("node", "credential", lease.nodes[0].id).stdout)
    assert holder.settings()["clusters"][0]["cluster"]["proxy-url"] == socks
    assert holder.names("pods") == []


def agree(kubectl, server, /, **cluster):
    """Say whether kubectl and the driver trust the stand-in. They must agree."""
    server.write_kubeconfig({"token": "a"}, **cluster)
    theirs = Kubectl(kubectl.lab, server.kubeconfig).attempt("get", "--raw", "/api")
    try:
        server.provider().listing()
    except AuthFailed:
        assert "x509" in theirs.stderr
        return False
    assert theirs.returncode == 0, theirs.stderr
    return True


def test_the_driver_trusts_what_kubectl_trusts(kubectl, tmp_path):
    def trusting(name):
        return {"certificate-authority": str(getattr(chain, name))}

    chain = Chain(tmp_path)
    tls = server_tls(chain.served, chain.key)
    with StandIn(tmp_path, tls) as server:
        assert {name: agree(kubectl, server, **trusting(name)) for name in TRUSTED} == TRUSTED
        for scheme in ("socks5", "https"):
            with Proxy(scheme, "me:hush", tls) as proxy:
                way = {"server": server.url.replace("127.0.0.1", HIDDEN)}
                way["proxy-url"] = f"{scheme}://me:hush@{proxy.address}"
                assert agree(kubectl, server, **way, **trusting("intermediate"))
    leaf = chain.named_only_by_subject(HIDDEN)
    with StandIn(tmp_path, server_tls(leaf, leaf.with_suffix(".key"))) as server:
        assert not agree(kubectl, server, **trusting("intermediate"), **{"tls-server-name": HIDDEN})
