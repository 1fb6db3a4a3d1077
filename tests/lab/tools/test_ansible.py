"""The inventory, read by the real Ansible, which logs in to real SSH servers."""

import base64
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nodeyard.client import Client
from tests.support.docs import blocks_of
from tests.support.installing import call
from tests.support.processes import PATIENCE, eventually, nodeyard
from tests.support.sshd import make_key
from tests.support.teams import as_a_user, with_nodeyard_on_path

FOR_A_LEASE, FOR_A_STACK = blocks_of("docs/using/ansible.md", "sh")


@pytest.fixture
def home(yard):
    """A user's directory, with a key, and the careless settings that many have."""
    place = yard.directory / "home"
    (place / ".ssh").mkdir(parents=True)
    make_key(place / ".ssh/id_ed25519")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as sockets:
        (place / "ansible.cfg").write_text(
            f"[defaults]\nhost_key_checking = false\nprivate_key_file = {place}/.ssh/id_ed25519\n"
            f"interpreter_python = {sys.executable}\ngathering = explicit\n"
            f"remote_tmp = {place}/remote\n"
            f"[ssh_connection]\ncontrol_path_dir = {sockets}\n"
            "ssh_args = -o StrictHostKeyChecking=no\n"
        )
        yield place
        for socket in Path(sockets).iterdir():
            subprocess.run(["ssh", "-qS", socket, "-O", "exit", "127.0.0.1"], check=False)


def how(yard, home):
    env = os.environ | as_a_user(yard) | with_nodeyard_on_path()
    return {
        "cwd": home,
        "env": env | {"HOME": str(home), "LC_ALL": "C.UTF-8"},
        "stdin": subprocess.DEVNULL,
        "timeout": 2 * PATIENCE,
    }


def write_playbook(home, hosts, *tasks):
    (home / "site.yaml").write_text(json.dumps([{"hosts": hosts, "tasks": tasks}]))


def client_of(yard):
    return Client(*as_a_user(yard).values())


def test_the_documented_lines_run_a_playbook_on_each_node_of_a_lease(yard, machines, home):
    machines()
    write_playbook(
        home,
        "label_small:&provider_our_lab",
        {"copy": {"content": "{{ nodeyard_node }}", "dest": "./greeting"}},
        {"raw": f"echo $(cat greeting) $PWD > {home}/{{{{ inventory_hostname }}}}.seen"},
    )
    call("sh", "-ec", FOR_A_LEASE, **how(yard, home))
    seen = {path.stem: path.read_text().split() for path in home.glob("*.seen")}
    assert [name for name, (node, _) in seen.items() if node == name] == list(seen)
    machines_seen = {Path(place).relative_to(yard.directory).parts[0] for _, place in seen.values()}
    assert machines_seen == {"m1", "m2"}
    assert [lease.state for lease in yard.client.leases()] == ["released"]


def test_the_documented_script_is_a_stacks_inventory_through_a_jump_host(yard, machines, home):
    machines(jump=True, slots=2)
    with client_of(yard) as client:
        nodes = {"db": {"label": "large", "count": 2}, "web-1": {"label": "small"}}
        client.apply_stack({"name": "shop", "nodes": nodes})
        eventually(lambda: client.get_stack("shop").state == "ready")
    (home / "shop").write_text(FOR_A_STACK)
    (home / "shop").chmod(0o700)
    groups = json.loads(call("ansible-inventory", "-i", "shop", "--list", **how(yard, home)))
    assert groups["member_db"] == groups["label_large"] == {"hosts": ["shop.db-0", "shop.db-1"]}
    assert groups["member_web_1"] == {"hosts": ["shop.web-1"]}

    # The jump host takes the user's own keys, which ssh would not look for in this home.
    call_with_agent = ["ssh-agent", "sh", "-ec", 'ssh-add -q identity; "$@"', "sh"]
    (home / "identity").symlink_to(yard.directory / "identity")
    only_ours = "ansible_ssh_common_args='-o IdentitiesOnly=yes'"
    write_playbook(home, "stack_shop", {"raw": "echo {{ nodeyard_member }}"})
    playbook = ["ansible-playbook", "-v", "-i", "shop", "-e", only_ours, "site.yaml"]
    report = call(*call_with_agent, *playbook, **how(yard, home))
    assert report.count("changed=1") == 3, report
    assert (
        "ProxyCommand"
        in groups["_meta"]["hostvars"]["shop.web-1"]["ansible_ssh_args"]["__ansible_unsafe"]
    )


def test_a_machine_with_another_host_key_is_refused_whatever_the_settings(yard, machines, home):
    servers = machines()
    with client_of(yard) as client:
        key = (home / ".ssh/id_ed25519.pub").read_text()
        lease = client.acquire("small", ssh_keys=[key])
    inventory = nodeyard("ansible", "inventory", "--lease", lease.id, env=as_a_user(yard)).stdout
    (home / "inventory.yaml").write_text(inventory)
    machine = servers[lease.nodes[0].host]
    machine.stop()
    for path in machine.directory.glob("host_key*"):
        path.unlink()
    make_key(machine.directory / "host_key")
    machine.start()
    write_playbook(home, "all", {"raw": f"touch {home}/reached"})
    report = call("sh", "-c", "! ansible-playbook -i inventory.yaml site.yaml", **how(yard, home))
    assert "Host key verification failed" in report
    assert not (home / "reached").exists()


@pytest.mark.parametrize("form", ["yaml", "script"])
def test_text_from_users_is_not_evaluated(yard, machines, home, form):
    machines()
    texts = {
        "sum": "{{ 6 * 7 }}",
        "whole": "{{ [1] }}",
        "mapping": '{"a": 1}',
        "statement": "{% if true %}é\n'\"{% endif %}",
        "header": "#jinja2:variable_start_string:'<',variable_end_string:'>'\n<6 * 7>",
        "word": "no",
        "time": "1:30",
        "number": "010",
        "no": "",
    }
    with client_of(yard) as client:
        lease = client.acquire("small", metadata=texts | {"{{ 6 * 7 }}": "", "__ansible_vault": ""})
    command = ["ansible", "inventory", "--lease", lease.id]
    printed = nodeyard(*command, env=as_a_user(yard))
    assert printed.stderr.count("is left out, for its name") == 2
    path = home / f"inventory.{form}"
    script = f'#!/bin/sh\nexec nodeyard {" ".join(command)} "$@"\n'
    path.write_text(printed.stdout if form == "yaml" else script)
    path.chmod(0o600 if form == "yaml" else 0o700)
    content = "{{ nodeyard_metadata | to_json | b64encode }}"
    write_playbook(home, "all", {"debug": {"msg": f"<{content}>"}})
    report = call("ansible-playbook", "-i", path, "site.yaml", **how(yard, home))
    assert json.loads(base64.b64decode(re.findall("<(.*)>", report)[0])) == texts


def test_what_cannot_be_an_inventory_is_refused_with_the_cause(yard):
    env = as_a_user(yard.fake().start())
    with client_of(yard) as client:
        lease = client.acquire("small")

    def refusal(*options, status=1):
        done = nodeyard("ansible", "inventory", *options, env=env, status=status)
        assert done.stdout == ""
        return done.stderr

    assert "either --lease LEASE or --stack NAME" in refusal(status=2)
    assert f"{lease.nodes[0].id} is left out: it has no SSH" in refusal("--lease", lease.id)
    yard.client.release(lease.id)
    assert "is released" in refusal("--lease", lease.id)
