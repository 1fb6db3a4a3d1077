"""Commands in a real pod."""

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from signal import Signals

import pytest

from nodeyard.sdk import DriverError, NotFound, Stream, Unsupported
from tests.lab.kubernetes.cluster import POD, Place
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def node(kubectl, tmp_path_factory):
    with Place(kubectl, tmp_path_factory.mktemp("commands")) as place:
        provider = place.provider(plain=POD)
        yield provider, provider.ready("plain")


def feed(process, data):
    def write():
        process.write(data)
        process.close_input()

    feeder = threading.Thread(target=write, daemon=True)
    feeder.start()
    return feeder


def test_commands_run_beside_each_other_and_beside_listings(node):
    provider, instance = node

    def work(number):
        if number % 2:
            return provider.find(instance).id
        return provider.run(instance, "sh", "-c", f"echo {number}; exit {number}")

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, range(24)))
    assert results == [instance.id if n % 2 else (n, b"%d\n" % n, b"") for n in range(24)]


def test_a_missing_program_is_status_127(node):
    provider, instance = node
    status, _, complaint = provider.run(instance, "no-such-program")
    assert status == 127
    assert b"no-such-program: not found" in complaint


def test_a_missing_pod_is_not_found(node):
    provider, instance = node
    gone = replace(instance, connection=replace(instance.connection, details={"pod": "gone"}))
    with pytest.raises(NotFound, match='pods "gone" not found'):
        provider.run(gone, "true")


def test_long_arguments_and_bytes_that_are_no_text_arrive(node):
    provider, instance = node
    raw = bytes(range(1, 256)) * 100
    text = os.fsdecode(raw)
    printed = provider.run(instance, "sh", "-c", 'printf %s "$1" "$V"', "sh", text, V=text)
    assert printed == (0, raw * 2, b"")


def test_megabytes_pass_both_ways_at_once(node):
    provider, instance = node
    data, echoed = os.urandom(16 << 20), hashlib.sha256()
    process = provider.start(instance, "cat")
    feed(process, data)
    for _, chunk in process.output():
        echoed.update(chunk)
    assert (process.wait(), echoed.digest()) == (0, hashlib.sha256(data).digest())


def test_a_command_that_leaves_its_input_unread_keeps_its_output_and_status(node):
    provider, instance = node
    process = provider.start(instance, "sh", "-c", "sleep 0.5; echo done; exit 3")
    feeder = feed(process, bytes(64 << 20))
    assert list(process.output()) == [(Stream.STDOUT, b"done\n")]
    assert process.wait() == 3
    feeder.join()


@pytest.mark.parametrize("signal", [Signals.SIGINT, Signals.SIGHUP, Signals.SIGKILL])
def test_a_signal_reaches_the_commands_children_too(node, signal):
    provider, instance = node
    process = provider.start(instance, "sh", "-c", "sh -c 'echo up; exec sleep 4242'; true")
    for _ in process.output():
        process.signal(signal)
    assert process.wait() == 128 + signal
    eventually(lambda: b"sleep 4242" not in provider.run(instance, "ps")[1])


def test_a_child_that_is_left_behind_does_not_keep_the_command_open(node):
    provider, instance = node
    assert provider.run(instance, "sh", "-c", "sleep 999 & echo left") == (0, b"left\n", b"")


def test_no_thread_and_no_shell_outlives_its_command(node):
    provider, instance = node
    provider.run(instance, "true")
    # Two have no parent in the pod: its first process, and the shell that runs `ps`.
    eventually(lambda: provider.run(instance, "ps", "-o", "ppid")[1].split().count(b"0") == 2)
    eventually(lambda: all(each.name != "kubernetes-exec" for each in threading.enumerate()))


def test_a_pod_has_no_credential(node):
    provider, instance = node
    with pytest.raises(Unsupported, match="a pod has no credential"):
        provider.launcher.credential(instance, 600)


def test_an_image_without_a_shell_says_so(place):
    provider = place.provider(
        bare=POD | {"command": ["/bin/sleep", "999"], "environment": {"PATH": "/no"}}
    )
    with pytest.raises(DriverError, match='"sh": executable file not found'):
        provider.run(provider.ready("bare"), "true")
