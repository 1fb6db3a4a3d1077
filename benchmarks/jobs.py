"""`nodeyard run` beside plain `ssh` and `tar`, and the server's memory under 200 jobs.

Run it with `make bench-jobs`. docs/operating/performance.md has the figures and the method.
"""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from tests.support.processes import Yard, eventually, memory_of
from tests.support.sshd import Sshd, make_key

OUTPUT_BYTES, FILES, FILE_BYTES, JOBS = 500_000_000, 2000, 100_000, 200
# The tests' sshd offers only a cheaper key exchange. This is what a stock one chooses.
STOCK = "KexAlgorithms sntrup761x25519-sha512@openssh.com"


class Race:
    def __init__(self, yard: Yard, machine: Sshd) -> None:
        self._yard = yard
        (known_hosts := yard.directory / "known_hosts").write_text(f"* {machine.host_key}\n")
        options = ["-F", os.devnull, "-o", f"UserKnownHostsFile={known_hosts}", "-i", "key"]
        self.ssh = shlex.join(["ssh", *options, "-p", str(machine.port), "127.0.0.1"])
        self.run = f"{shlex.quote(str(Path(sys.executable).with_name('nodeyard')))} run -q"
        self._env = os.environ | {"NODEYARD_URL": yard.url, "NODEYARD_TOKEN": yard.token}

    def compare(self, name: str, ours: str, plain: str, rounds: int, prints: str = "") -> None:
        times: dict[str, list[float]] = {ours: [], plain: []}
        for _ in range(rounds):
            for script, seconds in times.items():
                seconds.append(self._time(script, prints))
        mine, theirs = (statistics.median(seconds) for seconds in times.values())
        print(f"{name}: nodeyard {mine:.3f} s, ssh {theirs:.3f} s, ratio {mine / theirs:.2f}")

    def _time(self, script: str, prints: str) -> float:
        shutil.rmtree(self._yard.directory / "copy", ignore_errors=True)
        wait_for_warm_node(self._yard)
        time.sleep(0.3)
        began = time.monotonic()
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=self._yard.directory,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.monotonic() - began
        if done.returncode or done.stdout.strip() != prints:
            raise RuntimeError(f"{script} gave {done.returncode}: {done.stdout} {done.stderr}")
        return seconds


def wait_for_warm_node(yard: Yard) -> None:
    eventually(lambda: [node.state for node in yard.client.nodes()] == ["ready"])


def compare_with_ssh(yard: Yard, machine: Sshd, rounds: int) -> None:
    race, directory = Race(yard, machine), yard.directory
    race.compare("an empty job", f"{race.run} small -- true", f"{race.ssh} true", 3 * rounds)

    printing = f"head -c {OUTPUT_BYTES} /dev/zero | wc -c"
    ours, plain = f"{race.run} small -- {printing}", f"{race.ssh} {printing}"
    race.compare("500 MB of output", ours, plain, rounds, str(OUTPUT_BYTES))

    (directory / "files").mkdir()
    for number in range(FILES):
        (directory / "files" / str(number)).write_bytes(os.urandom(FILE_BYTES))
    copy = shlex.quote(str(directory / "copy"))
    unpacking = shlex.quote(f"mkdir {copy} && cd {copy} && tar -xf - && ls files | wc -l")
    ours = f"{race.run} --copy-in files small -- sh -c 'ls files | wc -l'"
    plain = f"tar -cf - files | {race.ssh} {unpacking}"
    race.compare("2,000 files of 100 kB", ours, plain, rounds, str(FILES))


def measure_memory(yard: Yard) -> None:
    """All jobs run at once, and then print more in each step."""
    client, pid = yard.client, yard.server.pid
    steps, before = (100_000, 1_000_000, 10_000_000), memory_of(pid)
    arrived = threading.Barrier(JOBS + 1, timeout=600)
    script = 'while read -r size; do head -c "$size" /dev/zero; done'

    def work(node_id: str) -> None:
        with client.start(node_id, ["sh", "-c", script]) as job:
            output = job.output()
            for size in steps:
                arrived.wait()
                job.write(b"%d\n" % size)
                received = 0
                while received < size:
                    received += len(next(output)[1])
                arrived.wait()

    with client.lease("small") as lease, ThreadPoolExecutor(JOBS) as pool:
        jobs = [pool.submit(work, lease.node.id) for _ in range(JOBS)]
        for size in steps:
            arrived.wait()
            most = 0
            while arrived.n_waiting < JOBS:
                most = max(most, memory_of(pid))
                time.sleep(0.02)
            arrived.wait()
            growth = (max(most, memory_of(pid)) - before) / 2**20
            print(f"{JOBS} jobs that print {size:,} bytes each: at most {growth:.0f} MiB more")
        for job in jobs:
            job.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quick-login", action="store_true", help="Use a cheap key exchange.")
    arguments = parser.parse_args()
    with ExitStack() as opened:
        scratch = Path(opened.enter_context(tempfile.TemporaryDirectory()))
        settings = "" if arguments.quick_login else STOCK
        machine = Sshd(scratch / "m1", make_key(scratch / "key"), settings=settings)
        opened.callback(machine.stop)
        yard = opened.enter_context(closing(Yard(scratch)))
        section = {"machines": {"m1": machine.machine()}, "identity-file": "key"}
        provider = {"driver": "static", "options": section, "labels": {"small": {}}}
        yard.configure({"lab": provider}, labels={"small": {"min-ready": 1}}).start()
        compare_with_ssh(yard, machine, arguments.rounds)
        measure_memory(yard)
        # Otherwise the machine's clean-up races with the removal of its directory.
        wait_for_warm_node(yard)


if __name__ == "__main__":
    main()
