"""The options of `nodeyard run` for real builds."""

from tests.support.processes import PATIENCE, eventually


def sh(script):
    return ("--", "sh", "-c", script)


def test_a_time_out_exits_with_124_and_still_copies_out(yard):
    options = ("--timeout", "4s", "--copy-out", "partial", "small")
    done = yard.local().cli(
        "run", *options, *sh("touch partial; sleep 1000"), cwd=yard.directory, status=124
    )
    assert "it ran for longer than its time-out of 4s" in done.stderr
    assert (yard.directory / "partial").exists()


def test_patterns_choose_what_is_copied_in_and_out(yard):
    for name in ("src/a.c", "src/a.o", "src/.cache/x"):
        (yard.directory / name).parent.mkdir(exist_ok=True)
        (yard.directory / name).touch()
    script = r"""
        find src -type f; mkdir -p out/deep/er out/keep.d; mkdir -m 700 out/private
        touch out/a.xml out/.b.xml out/deep/er/'c\n d.xml' out/private/e.xml out/keep.d/f 'x[1]'
    """
    done = yard.local().cli(
        *("run", "--copy-in", "src", "--exclude", "*.o", "--exclude", ".cache/"),
        *("--copy-out", "out/**/*.xml:got", "--copy-out", "out/*.d:got", "--copy-out", "x[1]:got/"),
        *("--copy-out", "out/*.none", "small", *sh(script)),
        cwd=yard.directory,
        status=125,
    )
    assert done.stdout == "src/a.c\n"
    assert "could not copy out/*.none from the node: nothing matches it" in done.stderr
    got = yard.directory / "got"
    files = {str(path.relative_to(got)) for path in got.rglob("*") if path.is_file()}
    assert files == {"a.xml", r"deep/er/c\n d.xml", "private/e.xml", "keep.d/f", "x[1]"}
    assert (got / "private").stat().st_mode & 0o777 == 0o700


def test_the_command_runs_on_the_first_of_several_nodes_and_knows_the_others(yard):
    script = 'echo "$NODEYARD_NODE $NODEYARD_PEER_NODES $NODEYARD_PEERS"'
    done = yard.local().start().cli("run", "--priority", "5", "small:2", *sh(script))
    (lease,) = yard.client.leases()
    nodes = [event.node for event in yard.client.events() if event.kind == "node.launching"]
    assert (done.stdout.split(), lease.priority) == ([*nodes, "127.0.0.1"], 5)


def test_a_fallback_is_used_only_while_the_labels_before_it_are_full(yard):
    def only_one(label):
        return {
            "driver": "local",
            "limits": {"instances": 1},
            "labels": {label: {"memory": "64MiB"}},
        }

    client = yard.configure({"a": only_one("best"), "b": only_one("other")}).start().client
    run = ("run", "best", "--fallback", "unknown", "--fallback", "other", "--", "true")

    def label_used():
        eventually(lambda: not [node for node in client.nodes() if node.state == "deleting"])
        return list(client.jobs())[-1].label

    yard.cli(*run)
    assert (label_used(), len(list(client.leases()))) == ("best", 1)
    best = client.acquire("best")
    assert "using the fallback label other" in yard.cli(*run).stderr
    assert label_used() == "other"

    client.acquire("other")
    waiting = yard.spawn(*run)
    eventually(lambda: len(list(client.leases(states=["pending"]))) == 2)
    client.release(best.id)
    assert (waiting.wait(PATIENCE), label_used()) == (0, "best")
    assert not list(client.leases(states=["pending"]))
