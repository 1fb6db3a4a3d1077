"""The Kubernetes driver's options, and what it makes of them without a cluster."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils.quantity import parse_quantity

from nodeyard.config.errors import ConfigError
from nodeyard.sdk import Command, Rejected
from nodeyard_kubernetes import manifests, quantities, wrapper
from tests.lab.kubernetes.provider import Provider
from tests.support.installing import call
from tests.support.processes import ROOT

POD = {"image": "a"}
NAMESPACE = {"kind": "namespace", "cores": 1, "memory": "1GiB"}


def provider(directory, label, **options):
    section = {"driver": "kubernetes", "options": {"namespace": "ci"} | options}
    return Provider(directory, section | {"labels": {"x": label}})


def test_the_library_is_not_imported_before_a_connection():
    script = """
import sys
from nodeyard.cli.main import main
from nodeyard.config.loading import load_config
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.sdk import SystemClock
from pathlib import Path

config = sys.argv[1]
for sys.argv[1:] in (["driver", "list"], ["config", "check", config]):
    try:
        main()
    except SystemExit as end:
        assert not end.code
DriverFactory(SystemClock()).build(load_config(Path(config)), {})
print("nodeyard_kubernetes" in sys.modules, "kubernetes" in sys.modules)
"""
    printed = call(sys.executable, "-c", script, ROOT / "etc/kubernetes.yaml")
    assert printed.splitlines()[-1] == "True False"


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ({}, "the key 'image' is missing"),
        (POD | {"memory": "512m"}, "ambiguous; write 512MiB"),
        (POD | {"cores": 0.0001}, "greater than or equal to 0.001"),
        (POD | {"cores": "half"}, "such as 2, 0.5 or 500m"),
        (POD | {"cores": "500Mi"}, "less than or equal to 1000000"),
        (POD | {"cores": "-500m"}, "greater than or equal to 0.001"),
        (POD | {"cores": "2", "max-cores": "1500m"}, "`max-cores` is less than `cores`"),
        (POD | {"resources": {"disk": "512m"}}, "ambiguous; write 512MiB"),
        (NAMESPACE | {"quota": {"pods": "-1k"}}, "is not an amount"),
        (POD | {"cores": 2, "max-cores": 1}, "`max-cores` is less than `cores`"),
        (POD | {"max-memory": "512"}, "512 needs a unit"),
        (POD | {"resources": {"cpu": 1}}, "`cores` and `memory` are keys of the label itself"),
        (POD | {"volumes": {"cache": {"emptyDir": {}}}}, "the path to mount it at"),
        (POD | {"metadata": {"labels": {"nodeyard-node": "n-1"}}}, "Nodeyard sets nodeyard-node"),
        (POD | {"pod-spec": {"metadata": {"labels": {}}}}, "`metadata` is a key of the label"),
        (POD | {"pod-spec": {"restartPolicy": "Always"}}, "never restarted"),
        (
            POD | {"pod-spec": {"containers": [{"name": "node", "restartPolicy": "Always"}]}},
            "never restarted",
        ),
        (POD | {"pod-spec": {"containers": [{"image": "b"}]}}, "each with a `name`"),
        (POD | {"pod-spec": {"volumes": {"a": {}}}}, "`volumes` is a list of mappings"),
        (POD | {"role": "admin"}, "`role` does not apply to `kind: pod`"),
        (NAMESPACE | POD, "`image` does not apply to `kind: namespace`"),
        ({"kind": "namespace", "cores": 1}, "needs an amount of `memory`"),
        (NAMESPACE | {"max-cores": "unlimited"}, "needs an amount of `cores`"),
    ],
)
def test_a_bad_label_is_refused_with_one_cause(tmp_path, label, cause):
    with pytest.raises(ConfigError) as refused:
        provider(tmp_path, label)
    assert cause in str(refused.value)
    assert len(str(refused.value).splitlines()) == 1


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("cores", "500m", 0.5),
        ("cores", "9m", 0.009),
        ("cores", "1.5", 1.5),
        ("cores", "25e-2", 0.25),
        ("memory", "512Mi", 512 << 20),
        ("memory", "1.5Gi", 1536 << 20),
        ("memory", "129M", 129_000_000),
        ("memory", "129e6", 129_000_000),
        ("memory", 128974848, 128974848),
        ("memory", "128974848000m", 128974848),
    ],
)
def test_an_amount_can_be_a_kubernetes_quantity(tmp_path, key, written, meant):
    label = provider(tmp_path, POD | {key: written, f"max-{key}": written}).driver.labels["x"]
    assert label.requests() == label.limits() == {key: meant}


def test_resources_and_quotas_take_quantities_too(tmp_path):
    quota = {"cpu": "2500m", "pods": "1k", "requests.storage": "5e9", "secrets": "unlimited"}
    resources = {"disk": "2e9", "example.com/gpu": "2000m", "hugepages-2Mi": "4MiB"}
    label = NAMESPACE | {"cores": "500m", "quota": quota, "resources": resources}
    hard = manifests.namespace_objects(provider(tmp_path, label).spec("x"))[-1][1]["spec"]["hard"]
    assert "secrets" not in hard
    assert hard.items() >= {
        ("cpu", "2500m"),
        ("pods", "1000"),
        ("requests.storage", "5000000000"),
        ("requests.cpu", "500m"),
        ("requests.ephemeral-storage", "2000000000"),
        ("requests.example.com/gpu", "2"),
        ("requests.hugepages-2Mi", "4Mi"),
    }


@given(st.from_regex(r"[0-9]{1,6}(\.[0-9]{0,3})?([numkMG]|[KMG]i|[eE]-?[0-9])?", fullmatch=True))
def test_a_quantity_means_what_it_means_to_the_kubernetes_library(quantity):
    assert quantities.amount(quantity) == pytest.approx(float(parse_quantity(quantity)), rel=1e-15)


def test_a_label_can_change_or_remove_the_marks_against_disruption(tmp_path):
    own = {
        "karpenter.sh/do-not-disrupt": "2h",
        "descheduler.alpha.kubernetes.io/prefer-no-eviction": "",
        "empty": "",
    }
    spec = provider(tmp_path, POD | {"metadata": {"annotations": own}}).spec("x")
    assert manifests.pod(spec)["metadata"]["annotations"] == {
        "karpenter.sh/do-not-disrupt": "2h",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "empty": "",
    }


def test_only_pods_need_a_namespace(tmp_path):
    with pytest.raises(ConfigError, match="the key 'namespace' is missing"):
        provider(tmp_path, POD, namespace=None)
    with pytest.raises(ConfigError, match="lower-case letters, digits and hyphens"):
        provider(tmp_path, POD, namespace="ci/../b")
    assert (
        provider(tmp_path, NAMESPACE, namespace=None, context="a").driver.location() == "context a"
    )


def test_the_location_names_all_that_decides_where_the_nodes_are(tmp_path):
    location = provider(tmp_path, POD, kubeconfig="k", context="c").driver.location()
    assert location == f"kubeconfig {tmp_path}/k, context c, namespace ci"


def test_an_overlay_adds_to_named_lists_and_replaces_plain_ones(tmp_path):
    main = {"name": "node", "command": ["b"], "env": [{"name": "A", "value": "2"}, {"name": "B"}]}
    overlay = {"containers": [main], "tolerations": [{"key": "b"}], "restartPolicy": "Never"}
    label = POD | {"command": ["a", 1], "environment": {"A": 1}, "tolerations": [{"key": "a"}]}
    spec = manifests.pod(provider(tmp_path, label | {"pod-spec": overlay}).spec("x"))["spec"]
    (container,) = spec["containers"]
    assert (container["image"], container["command"]) == ("a", ["b"])
    assert [each["name"] for each in container["env"]] == ["A", "NODEYARD_NODE", "B"]
    assert container["env"][0]["value"] == "2"
    assert spec["tolerations"][:2] == [{"key": "a"}, {"key": "b"}]


@pytest.mark.parametrize("shell", [["sh"], ["bash", "--posix"]])
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_other_images_shells_keep_a_command_and_its_input_whole(shell, locale):
    raw = bytes(range(1, 256)) + b"\n'\n$(a)\\\n\xe2"
    text = os.fsdecode(raw)
    script = 'printf %s "$1$V"; cat; exit 3'
    wanted = Command(argv=("sh", "-c", script, "sh", text), env={"V": text})
    done = subprocess.run(
        [*shell, *wrapper.argv("token")[1:]],
        input=wrapper.first_line(wanted) + raw,
        env=os.environ | {"LC_ALL": locale},
        capture_output=True,
        check=False,
    )
    assert done.stdout.partition(b"\n")[2] == raw * 3 + b"\x01token003"
    assert (done.returncode, done.stderr) == (3, b"\x01token003")


def test_the_end_mark_is_found_wherever_a_stream_is_cut():
    whole = b"a\x01tob\x01\x01token137from a child"
    for cut in range(len(whole)):
        output = wrapper.Output("token")
        kept = output.feed(whole[:cut]) + output.feed(whole[cut:])
        assert (kept, output.status) == (b"a\x01tob\x01", 137)


def test_a_variables_name_stays_text():
    with pytest.raises(Rejected, match="cannot be the name of a variable"):
        wrapper.first_line(Command(argv=("true",), env={"a;b": ""}))
