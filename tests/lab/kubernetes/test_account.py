"""The docs' way from the manifests to a kubeconfig, on the real cluster."""

import os
import stat

from tests.lab.kubernetes.cluster import SMALL, Kubectl
from tests.support.docs import blocks_of
from tests.support.installing import call
from tests.support.processes import ROOT, eventually


def test_the_documented_steps_give_an_account_that_leases_pods_and_no_more(kubectl, yard, request):
    (steps,) = blocks_of("docs/providers/kubernetes-account.md", "sh")
    (yard.directory / "etc").symlink_to(ROOT / "etc")
    env = os.environ | {
        "PATH": f"{kubectl.argv()[0].parent}:{os.environ['PATH']}",
        "KUBECONFIG": str(kubectl.kubeconfig),
        "HOME": str(yard.directory),
    }
    request.addfinalizer(lambda: kubectl("delete", "namespace", "--wait=false", "ci"))
    call("sh", "-ec", steps, cwd=yard.directory, env=env)
    account = Kubectl(kubectl.lab, yard.directory / "nodeyard.kubeconfig")
    assert stat.S_IMODE(account.kubeconfig.stat().st_mode) == 0o600

    options = {"kubeconfig": account.kubeconfig.name, "namespace": "ci"}
    yard.configure({"k8s": {"driver": "kubernetes", "options": options, "labels": {"pod": SMALL}}})
    assert yard.cli("run", "pod", "--", "hostname").stdout.startswith("nodeyard-")
    assert account.names("-n", "ci", "pods") == []
    assert "Forbidden" in account.refusal("-n", "ci", "get", "secrets")
    assert "Forbidden" in account.refusal("-n", "default", "get", "pods")

    kubectl("-n", "ci", "delete", "secret", "nodeyard-token")
    eventually(lambda: account.attempt("-n", "ci", "get", "pods").returncode)
