"""What each of Nodepool's keys becomes."""

import subprocess

import pytest

from tests.support.nodepool import KEY, SITE, cloud, imported, machines, pods


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return imported(tmp_path_factory.mktemp("site"), SITE.read_text())


def test_an_openstack_provider(site):
    shared = {
        "image": "debian",
        "user": "ci",
        "networks": ["private"],
        "security-groups": ["ci"],
        "key-pair": "ci",
        "config-drive": True,
    }
    assert site.data["providers"]["west"] == {
        "driver": "openstack",
        "priority": 10,
        "workers": 4,
        "launch-retries": 1,
        "rate": "10/s",
        "launch-timeout": "10m",
        "limits": {"instances": 20, "memory": "100GiB", "storage": "500GiB"},
        "options": {"cloud": "acme", "region": "west-1", "zones": ["a", "b"]},
        "labels": {
            "small": shared | {"memory": "8000MiB"},
            "large": shared
            | {"memory": "16GiB", "boot-volume": "50GiB", "metadata": {"team": "web"}},
            "appliance": {
                "flavor": "m1.small",
                "image": "Vendor OS 9",
                "user": "admin",
                "ssh-port": 2222,
                "networks": ["outside", "private"],
                "security-groups": ["ci"],
                "user-data": '#!/bin/sh\necho "${HOME}"\n',
            },
        },
    }


def test_a_kubernetes_provider(site):
    provider = site.data["providers"]["cluster"]
    assert provider["options"] == {"context": "ci", "namespace": "nodeyard"}
    assert provider["limits"] == {"cores": 16, "disk": "9000MB"}
    assert provider["labels"]["sandbox"] == {"kind": "namespace", "cores": 2, "memory": "1GiB"}
    assert provider["labels"]["pod"] == {
        "image": "debian:12",
        "image-pull-policy": "IfNotPresent",
        "command": "while sleep 60; do :; done",
        "cores": 2,
        "memory": "1GiB",
        "max-memory": "4GiB",
        "resources": {"disk": "500MB"},
        "environment": {"LANG": "C"},
        "metadata": {"labels": {"team": "web"}},
        "pod-spec": {
            "containers": [
                {
                    "name": "node",
                    "securityContext": {"privileged": True},
                    "volumeMounts": [{"name": "keys", "mountPath": "/keys"}],
                }
            ],
            "volumes": [{"name": "keys", "secret": {"secretName": "keys", "defaultMode": 0o440}}],
        },
    }


def test_a_static_provider(site):
    machine = {"port": 2022, "user": "zuul", "labels": ["metal"], "slots": 4, "host-keys": [KEY]}
    assert site.data["providers"]["lab"] == {
        "driver": "static",
        "options": {"machines": {"m1.example.org": machine}, "connect-timeout": "20s"},
        "labels": {"metal": {}},
    }


def test_only_labels_that_are_made_keep_their_warm_pools(site):
    assert site.data["labels"] == {"small": {"min-ready": 2, "max-ready-age": "1h30m"}}


def test_exactly_what_is_not_carried_over_is_named(site):
    assert [(note.line, note.path) for note in site.notes if "left out" in note.cause] == [
        (3, "zookeeper-servers"),
        (15, "labels[smaller]"),
        (58, "providers[west].pools[main].labels[small].console-log"),
        (58, "providers[west].pools[main].labels[large].console-log"),
        (106, "providers[elsewhere]"),
    ]


def test_tenants_keep_their_limits(site):
    limits = {"instances": 10, "cores": 40, "memory": "64GiB"}
    assert site.data["tenants"] == {"web": {"limits": limits}}


def test_a_tenant_keeps_only_the_limits_that_can_hold(tmp_path):
    tenant = {"tenant-name": "Équipe 1", "max-servers": 1, "max-volumes": 2}
    result = imported(tmp_path, cloud() | {"tenant-resource-limits": [tenant]})
    assert result.data["tenants"] == {"Equipe-1": {"limits": {"instances": 1}}}
    assert "uses any volumes" in result.about("max-volumes")


@pytest.mark.parametrize(
    ("given", "rate"), [(None, "1/s"), (0.001, "1000/s"), (3, "20/min"), ("0.5", "2/s"), (0, None)]
)
def test_rate_is_the_seconds_between_calls(tmp_path, given, rate):
    assert imported(tmp_path, cloud(provider={"rate": given})).provider.get("rate") == rate


@pytest.mark.parametrize(
    "change",
    [
        {"pool": {"max-servers": 0}},
        {"pool": {"max-servers": -1}},
        {"pool": {"max-servers": 5}, "provider": {"max-concurrency": 0}},
    ],
)
def test_what_was_switched_off_stays_off(tmp_path, change):
    assert imported(tmp_path, cloud(**change)).provider["limits"] == {"instances": 0}


@pytest.mark.parametrize(
    ("key", "value", "resource"),
    [
        ("max-servers", "%(NODEPOOL_MOST)", "instances"),
        ("max-servers", 2.5, "instances"),
        ("max-ram", "plenty", "memory"),
    ],
)
def test_a_limit_that_cannot_be_read_allows_nothing(tmp_path, key, value, resource):
    tenants = {"tenant-resource-limits": [{"tenant-name": "t", key: value}]}
    result = imported(tmp_path, cloud(pool={key: value}) | tenants)
    assert result.provider["limits"] == result.data["tenants"]["t"]["limits"] == {resource: 0}
    assert f"the limit on {resource} is set to 0" in result.about(key)


def test_a_limit_that_limits_nothing_is_left_out(tmp_path):
    result = imported(tmp_path, cloud(pool={"max-servers": ".inf", "max-volumes": 3}))
    assert "limits" not in result.provider
    assert "uses any volumes" in result.about("max-volumes")


def test_pools_keep_their_own_limits_and_share_the_rate(tmp_path):
    file = cloud(provider={"rate": 0.1, "max-concurrency": 6})
    (pool,) = file["providers"][0]["pools"]
    sizes = {"a": 3, "b": 4, "off": 0}
    file["providers"][0]["pools"] = [pool | {"name": n, "max-servers": s} for n, s in sizes.items()]
    providers = imported(tmp_path, file).data["providers"]
    assert {
        name: (each["limits"]["instances"], each["rate"], each["workers"])
        for name, each in providers.items()
    } == {"p-a": (3, "5/s", 3), "p-b": (4, "5/s", 3), "p-off": (0, "5/s", 3)}


def test_a_part_of_a_flavors_name_is_not_taken_for_the_name(tmp_path):
    result = imported(tmp_path, cloud({"min-ram": 2048}))
    assert result.label == {"memory": "2GiB", "image": "stock"}
    assert "part of a name" in result.about("flavor-name")


def test_the_probe_is_off_only_if_no_label_wants_it(tmp_path):
    file = cloud(pool={"host-key-checking": 0})
    assert imported(tmp_path, file).provider["ready-check"] == "none"
    labels = file["providers"][0]["pools"][0]["labels"]
    labels.append(labels[0] | {"name": "other", "host-key-checking": 1})
    result = imported(tmp_path, file)
    assert "ready-check" not in result.provider
    checking = [each.get("host-key-checking") for each in result.provider["labels"].values()]
    assert checking == [False, None]
    assert "only once SSH answers" in result.about("host-key-checking")


def test_a_value_that_is_refused_costs_only_itself(tmp_path):
    label = {"instance-properties": {"nodeyard-node": "x", "kept": 1}, "key-name": "k" * 300}
    result = imported(tmp_path, cloud(label, provider={"priority": -1}))
    assert result.label == {"flavor": "m1", "image": "stock", "metadata": {"kept": "1"}}
    assert "priority" not in result.provider
    assert "Nodeyard's own" in result.about("instance-properties")
    assert "255" in result.about("key-name")
    assert "left out" in result.about("priority")


def test_a_label_that_cannot_work_costs_only_itself(tmp_path):
    file = cloud()
    file["providers"][0]["pools"][0]["labels"].append({"name": "bare", "flavor-name": "m1"})
    result = imported(tmp_path, file)
    assert list(result.provider["labels"]) == ["l"]
    assert result.about("labels[bare]") == "left out: it needs `image`"


def test_names_are_corrected_everywhere_and_never_take_a_good_one(tmp_path):
    file = machines({"labels": ["c++", "c"]}) | {"labels": [{"name": "c++", "min-ready": 1}]}
    result = imported(tmp_path, file)
    assert result.data["labels"] == {"c-2": {"min-ready": 1}}
    assert list(result.provider["labels"]) == ["c-2", "c"]
    assert result.provider["options"]["machines"]["m"]["labels"] == ["c-2", "c"]
    assert "renamed to 'c-2'" in result.about("labels")


def test_a_machine_that_is_listed_twice_is_counted_once(tmp_path):
    file = machines({"labels": "a b"}, {"username": "other"})
    file["providers"].append(machines({"name": "M", "labels": "c"})["providers"][0] | {"name": "q"})
    result = imported(tmp_path, file)
    assert list(result.data["providers"]) == ["p"]
    assert result.provider["options"]["machines"] == {
        "m": {"user": "zuul", "labels": ["a", "b", "c"], "host-keys": [KEY]},
        "m-2": {"address": "m", "user": "other", "labels": ["l"], "host-keys": [KEY]},
    }


@pytest.mark.parametrize(
    "flaw",
    [
        {"host-key": None},
        {"host-key": "no key"},
        {"connection-type": "winrm"},
        {"connection-port": 70000},
        {"max-parallel-jobs": 0},
        {"name": "-oProxyCommand=x"},
    ],
)
def test_a_machine_that_cannot_be_used_costs_only_itself(tmp_path, flaw):
    result = imported(tmp_path, machines({}, {"name": "bad"} | flaw))
    assert list(result.provider["options"]["machines"]) == ["m"]
    assert "left out" in result.about(f"nodes[{flaw.get('name', 'bad')}]")


def test_the_first_container_of_a_spec_is_ours(tmp_path):
    helper = {"name": "db", "image": "postgres"}
    spec = {"containers": [{"name": "x", "image": "i", "tty": True}, helper]}
    result = imported(tmp_path, pods({"image": None, "spec": spec | {"restartPolicy": "Always"}}))
    containers = [{"name": "node", "tty": True}, helper]
    assert result.label == {"image": "i", "pod-spec": {"containers": containers}}
    assert "never restarted" in result.about("restartPolicy")


def test_a_pods_limits_gpu_and_references(tmp_path):
    reference = {"name": "B", "value": "$(A)"}
    given = {"cpu": 1, "cpu-limit": 0, "gpu": 1, "gpu-resource": "x.org/gpu", "env": [reference]}
    label = imported(tmp_path, pods(given)).label
    assert (label["max-cores"], label["resources"]) == ("unlimited", {"x.org/gpu": 1})
    assert label["pod-spec"] == {"containers": [{"name": "node", "env": [reference]}]}


def with_images(*diskimages, **label):
    boots = {"cloud-image": None, "diskimage": diskimages[-1]["name"]} | label
    return cloud(boots) | {"diskimages": list(diskimages)}


def built(directory, command):
    """Run a build with a stand-in for disk-image-create. Return its arguments and variables."""
    program = directory / "disk-image-create"
    program.write_text('#!/bin/sh\nprintf "%s\\0" "$@" >arguments; env -0\n')
    program.chmod(0o755)
    environment = {"PATH": f"{directory}:/usr/bin:/bin", "NODEYARD_OUTPUT": "/out put"}
    printed = subprocess.check_output(["sh", "-c", command], cwd=directory, env=environment)
    variables = dict(pair.split("=", 1) for pair in printed.decode().split("\0")[:-1])
    return (directory / "arguments").read_text().split("\0")[:-1], variables


def test_an_image_is_built_with_what_it_inherits(site, tmp_path):
    image = dict(site.data["images"]["debian"])
    arguments, variables = built(tmp_path, image.pop("build"))
    assert list(site.data["images"]) == ["debian"]
    assert image == {"providers": ["west"], "build-timeout": "8h", "rebuild-age": "1d"}
    assert arguments[-5:] == ["-o", "/out put", "vm", "growroot", "debian-minimal"]
    wanted = {"DIB_RELEASE": "bookworm", "DIB_COLOUR": "blue", "TMPDIR": "/srv/tmp"}
    assert variables.items() >= (wanted | {"ELEMENTS_PATH": "/srv/elements"}).items()


def test_text_stays_text_in_a_build(tmp_path):
    hostile = "'; touch pwned\n$(touch pwned) ${HOME} `touch pwned`"
    given = {"A": hostile, "B;touch pwned": "x"}
    image = {"name": "i", "elements": ["a;b", "$(c)"], "env-vars": given, "formats": ["raw"]}
    result = imported(tmp_path, with_images(image))
    arguments, variables = built(tmp_path, result.data["images"]["i"]["build"])
    assert arguments == ["-x", "-t", "raw", "--no-tmpfs", "-o", "/out put", "a;b", "$(c)"]
    assert variables["A"] == hostile
    assert not (tmp_path / "pwned").exists()
    assert "no variable of this name" in result.about("pwned")


def test_a_parents_pause_stops_rebuilds(tmp_path):
    parent = {"name": "base", "pause": True, "elements": ["vm"]}
    result = imported(
        tmp_path, with_images(parent, {"name": "i", "parent": "base", "pause": False})
    )
    assert list(result.data["images"]["i"]) == ["providers", "build", "build-timeout"]


@pytest.mark.parametrize("more", [{}, {"abstract": True, "elements": ["vm"]}, {"parent": "i"}])
def test_an_image_with_no_recipe_is_not_built(tmp_path, more):
    result = imported(tmp_path, with_images({"name": "i"} | more))
    assert result.data["images"] == {"i": {"providers": ["p"]}}
    assert "nodeyard image add" in result.about("diskimages[i]")


def test_an_image_of_ours_does_not_hide_one_of_the_clouds(tmp_path):
    file = cloud()
    labels = file["providers"][0]["pools"][0]["labels"]
    labels.append({"name": "own", "diskimage": "stock", "flavor-name": "m1"})
    provider = imported(tmp_path, file).config.providers["p"]
    assert (provider.image_of("l"), provider.image_of("own")) == (None, "stock-2")


def test_a_builders_file_has_images_and_no_labels(tmp_path):
    file = cloud(provider={"pools": None, "diskimages": [{"name": "i"}, {"name": "j", "pause": 1}]})
    assert imported(tmp_path, file).data["images"] == {"i": {"providers": ["p"]}}
