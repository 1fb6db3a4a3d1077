"""How soon a runner starts on a warm node, beside plain `ssh` to the same machine.

Run it with `make bench-runners`. docs/operating/performance.md has the figures and the method.
"""

import argparse
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.jobs import STOCK, Race, wait_for_warm_node
from tests.support.forges import pools
from tests.support.forges.github import GitHub
from tests.support.processes import Yard, eventually
from tests.support.sshd import Sshd, make_key


def time_to_start(yard: Yard, stamp: Path, start: Callable[[], object]) -> float:
    eventually(lambda: not pools.runners(yard))
    wait_for_warm_node(yard)
    stamp.write_text("")
    time.sleep(0.3)
    began = time.time()
    start()
    return float(eventually(stamp.read_text)) - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with ExitStack() as opened:
        scratch = Path(opened.enter_context(tempfile.TemporaryDirectory()))
        machine = Sshd(scratch / "m1", make_key(scratch / "key"), settings=STOCK)
        opened.callback(machine.stop)
        github = opened.enter_context(closing(GitHub()))
        yard = opened.enter_context(closing(Yard(scratch)))
        stamp = scratch / "stamp"
        note_time = f"date +%s.%N > {stamp}"
        runner = f"{note_time}; exec {sys.executable} -S {pools.RUNNER} github"
        pool = pools.pool("github", github.url, github.token, label="small")
        section = {"machines": {"m1": machine.machine()}, "identity-file": "key"}
        yard.configure(
            {"lab": {"driver": "static", "options": section, "labels": {"small": {}}}},
            labels={"small": {"min-ready": 1}},
            runners={"small": pool | {"command": ["sh", "-c", runner]}},
        ).start()
        ssh = [*shlex.split(Race(yard, machine).ssh), note_time]
        run_ssh = partial(subprocess.run, ssh, cwd=scratch, check=True, capture_output=True)
        ours, plain = [], []
        for _ in range(rounds):
            ours.append(time_to_start(yard, stamp, lambda: github.queue("small")))
            plain.append(time_to_start(yard, stamp, run_ssh))
        mine, theirs = statistics.median(ours), statistics.median(plain)
        print(f"From a queued job to its runner: median {mine:.3f} s, slowest {max(ours):.3f} s")
        print(f"From starting ssh to its command: median {theirs:.3f} s, ratio {mine / theirs:.2f}")
        if max(ours) >= 1:
            sys.exit("A runner took a second or more to start.")


if __name__ == "__main__":
    main()
