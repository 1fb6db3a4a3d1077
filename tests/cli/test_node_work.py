"""Working on a local node: a terminal, copies, ports, and a lease's name."""

import sys

from tests.support import jobs, ports
from tests.support.processes import PATIENCE, eventually


def test_a_shell_has_a_real_terminal(yard):
    yard.local().start().cli("lease", "create", "--name", "mybox", "small")
    jobs.check_terminal(yard, "mybox")


def test_run_gives_a_terminal_also_when_it_has_none_itself(yard):
    script = "test -t 0 && test -t 2 && stty size && cat; exit 3"
    done = yard.local().cli("run", "-t", "small", "--", "sh", "-c", script, input=b"x", status=3)
    assert "24 80\r\n" in done.stdout


def test_the_user_of_a_shell_is_told_before_the_lease_ends_and_then_why(yard):
    client = yard.local().start().client
    client.acquire("small", name="mybox")
    with jobs.in_terminal(yard, "node", "shell", "mybox") as screen:
        eventually(screen.is_raw)
        client.renew("mybox", ttl="10s")  # the warning can come only in its second half
        screen.expect("lease mybox expires in ")
        screen.expect("to keep it, run: nodeyard lease renew mybox")
        screen.expect("has expired: it was not renewed within its ttl of 10s")
        assert (screen.process.wait(PATIENCE), screen.is_raw()) == (125, False)


def test_a_shell_with_piped_input_ends_with_that_input(yard):
    yard.local().start().client.acquire("small", name="mybox")
    script = b"test -t 0 || echo no terminal; false\n"
    assert yard.cli("node", "shell", "mybox", input=script, status=1).stdout == "no terminal\n"


def test_files_are_copied_in_both_directions(yard):
    yard.local().start().client.acquire("small", name="mybox")
    for name in ("a", "b:c"):
        (yard.directory / name).write_text(name)

    def copy(*paths, status=0):
        return yard.cli("node", "cp", *paths, cwd=yard.directory, status=status).stderr

    copy("a", "./b:c", "mybox:in")
    copy("mybox:in/*", "back")
    copy("mybox:in/a", "renamed")
    assert [(yard.directory / n).read_text() for n in ("back/b:c", "renamed")] == ["b:c", "a"]
    assert "exactly one is NODE:PATH" in copy("a", "renamed", status=2)
    assert "there is no node 'b'" in copy("b:c", "here", status=1)


def test_a_port_is_forwarded_until_the_lease_ends(yard):
    yard.local().start().client.acquire("small", name="mybox")
    ports.check_forward(yard, "mybox", [sys.executable, "-c", ports.ECHO_SERVER])


def test_a_name_serves_wherever_an_id_does(yard):
    yard.fake().start()
    lease = yard.json("lease", "create", "--name", "mybox", "small")
    assert "has the name 'mybox'" in (
        yard.cli("lease", "create", "--name", "mybox", "small", status=1).stderr
    )
    client, node = yard.client, lease["nodes"][0]["id"]
    assert client.renew("mybox").id == client.explain("mybox").id == lease["id"]
    assert client.get_node("mybox").id == client.hold_node("mybox", reason="a look").id == node
    assert "is booting" in client.node_console("mybox").text
    client.add_ssh_keys("mybox", ["ssh-ed25519 AAAA"])
    assert {event.lease for event in client.events(lease="mybox")} == {lease["id"]}
    assert "mybox" in yard.cli("lease", "list").stdout
    assert client.release("mybox").id == lease["id"]
    assert client.delete_node("mybox").id == node
    assert "must not look like an id" in (
        yard.cli("lease", "create", "--name", node, "small", status=2).stderr
    )
