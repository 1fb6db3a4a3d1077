"""The real server and command line, on the real cluster."""

import json
import socket

from tests.lab.kubernetes.cluster import NAMESPACE, POD, SMALL, Kubectl
from tests.support.processes import PATIENCE, eventually


def test_run_runs_a_command_in_a_pod_and_leaves_nothing(place, yard):
    yard.configure({"k8s": place.section({"small": SMALL})})
    script = 'cat; hostname; echo "$NODEYARD_NODE" >&2; exit 7'
    done = yard.cli("run", "small", "--", "sh", "-c", script, input=b"in\n", status=7)
    assert done.stdout.startswith("in\nnodeyard-")
    assert f"n-{done.stdout.split()[1].removeprefix('nodeyard-')}" in done.stderr
    assert place.pods() == []


def test_a_holder_gets_its_log_and_credential_until_the_lease_ends(place, yard, kubectl):
    labels = {"small": SMALL | {"command": "echo booted; sleep 999"}, "sandbox": NAMESPACE}
    client = yard.configure({"k8s": place.section(labels)}).start().client
    lease = client.acquire({"small": 1, "sandbox": 1})
    nodes = {node.label: node.id for node in lease.nodes}
    assert yard.cli("node", "console", nodes["small"]).stdout == "booted\n"
    holder = Kubectl(kubectl.lab, yard.directory / "holder")
    holder.kubeconfig.write_text(yard.cli("node", "credential", nodes["sandbox"]).stdout)
    assert holder.names("pods") == []
    command = yard.spawn("node", "exec", nodes["small"], "--", "sh", "-c", "echo up; sleep 999")
    assert command.stdout.readline() == b"up\n"

    client.release(lease.id)
    assert command.wait(PATIENCE) == 125
    yard.cli("node", "credential", nodes["sandbox"], status=1)
    eventually(lambda: holder.attempt("get", "pods").returncode)
    assert_kept_secret(yard, holder.settings()["users"][0]["user"]["token"])


def test_after_a_kill_in_mid_launch_all_is_adopted_or_removed(place, yard, kubectl):
    # The rate spreads the launches out, so that the kill finds them at every stage.
    section = place.section({"small": SMALL, "sandbox": NAMESPACE}, rate="2/s")
    yard.configure({"k8s": section}).start()
    ours = ("-l", f"nodeyard-installation={yard.client.status().installation}")
    lease = yard.client.create_lease({"sandbox": 2, "small": 6})
    eventually(place.pods)
    yard.kill()
    before = kubectl.names("-n", place.name, "pods") + kubectl.names("namespaces", *ours)
    assert len(before) < 8, "the kill came in mid-launch"

    yard.configure({"k8s": section | {"rate": None}}).restart()
    lease = yard.client.get_lease(lease.id, wait=PATIENCE)
    assert lease.state == "active", lease.reason
    names = [
        each.connection.details.get("pod") or each.connection.details["namespace"]
        for each in lease.nodes
    ]
    assert set(before) <= set(names), "what had been made was adopted"
    assert sorted(place.pods() + kubectl.names("namespaces", *ours)) == sorted(names)

    yard.client.release(lease.id)
    eventually(lambda: not list(yard.client.nodes()))
    assert place.pods() + kubectl.names("namespaces", *ours) == []


def test_bad_input_shows_its_cause_and_other_providers_serve(place, yard, kubectl, tmp_path):
    wrong_token = "not-the-right-token"
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        nobody = f"https://127.0.0.1:{unheard.getsockname()[1]}"
        wrong = kubectl.write_kubeconfig(tmp_path / "wrong", {"token": wrong_token})
        down = kubectl.write_kubeconfig(tmp_path / "down", server=nobody)
        untrusted = kubectl.write_kubeconfig(
            tmp_path / "untrusted", **{"tls-server-name": "other.invalid"}
        )
        cases = {
            "token": ({"kubeconfig": str(wrong)}, POD, "does not accept the credentials"),
            "down": ({"kubeconfig": str(down)}, POD, f"{nobody}: Connection refused"),
            "untrusted": ({"kubeconfig": str(untrusted)}, POD, "is not trusted: Hostname mismatch"),
            "file": ({"kubeconfig": "absent"}, POD, "absent: No such file or directory"),
            "namespace": ({"namespace": "absent"}, POD, 'namespaces "absent" not found'),
            "image": (
                {},
                POD | {"image": "localhost/absent:1"},
                '"localhost/absent:1" is not present',
            ),
        }
        providers = {
            name: place.section(
                {name: label, "any": label}, options, priority=1, **{"launch-retries": 9}
            )
            for name, (options, label, _) in cases.items()
        }
        providers["image"]["labels"].pop("any")
        providers["fake"] = {"driver": "fake", "labels": {"any": {}}}
        client = yard.configure(providers).start().client
        waiting = {name: client.create_lease({name: 1}).id for name in cases}
        assert client.acquire("any").nodes[0].provider == "fake"

        def shown(look):
            return all(words in look(name) for name, (_, _, words) in cases.items())

        def rows():
            lines = yard.cli("provider", "list", env={"COLUMNS": "500"}).stdout.splitlines()
            return {line.split()[0]: line for line in reversed(lines) if line}

        eventually(lambda: shown(rows().get))
        eventually(
            lambda: shown(lambda name: " ".join(yard.cli("explain", waiting[name]).stdout.split()))
        )
        eventually(lambda: "backing off" in rows()["image"])
    states = {each.name: each.state for each in client.providers()}
    assert states == dict.fromkeys(cases, "failing") | {"image": "ok", "fake": "ok"}
    assert_kept_secret(yard, wrong_token, kubectl.settings()["users"][0]["user"]["token"])


def assert_kept_secret(yard, *secrets):
    stored = b"".join(path.read_bytes() for path in yard.state_dir.rglob("*") if path.is_file())
    events = json.dumps([event.json for event in yard.client.events()])
    assert b"kubernetes" in stored, "the store was read"
    for secret in secrets:
        assert secret not in yard.log + events + stored.decode(errors="replace")
