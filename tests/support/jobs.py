"""A job that must give the same result whatever happens to the server while it runs."""

import os
import select
import signal
import subprocess
import termios
import time
from contextlib import ExitStack, closing, contextmanager

from tests.support.processes import NODEYARD, PATIENCE, Yard, eventually

SHARED_TOKEN = {"NODEYARD_TOKEN": "shared-token"}
LINES = 2000
# For each word of input it prints LINES numbered lines, slowly enough to outlast a short outage.
SCRIPT = """
echo started >> result
n=0
while read -r word; do
    echo "$word" >> result
    for burst in 1 2 3 4 5 6 7 8 9 10; do
        seq $((n + 1)) $((n += 200))
        sleep 0.1
    done
    echo "after $word" >&2
done
exit 7
"""


def stop_cleanly(yard):
    yard.server.terminate()
    assert yard.server.wait(PATIENCE) == 0
    yard.restart()


def kill(yard):
    yard.kill()
    yard.restart()


def check_numbered_job(directory, where, label, interruptions, patience=PATIENCE):
    """Run the job with `nodeyard run`, and call each interruption while it prints.

    `where` holds the command's options that lead to the server.
    """
    options = ["-q", "--copy-out", "result", label, "--", "sh", "-c", SCRIPT]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*NODEYARD, *where, "run", *options], cwd=directory, **pipes) as run:
        try:
            lines, words = [], []
            for number, interrupt in enumerate(interruptions):
                words.append(f"word-{number}")
                run.stdin.write(f"{words[-1]}\n".encode())
                run.stdin.flush()
                while len(lines) <= number * LINES:
                    lines.append(run.stdout.readline())
                    assert lines[-1], run.stderr.read()
                interrupt()
            run.stdin.close()
            lines += run.stdout.readlines()
            complaints = run.stderr.read().decode()
            assert run.wait(patience) == 7, complaints
        finally:
            run.kill()
    assert lines == [b"%d\n" % n for n in range(1, len(words) * LINES + 1)]
    own = [line for line in complaints.splitlines() if not line.startswith("nodeyard: ")]
    assert own == [f"after {word}" for word in words]
    assert (directory / "result").read_text().split() == ["started", *words]


def check_through_restarts(yard, label, patience=PATIENCE):
    interruptions = [lambda: stop_cleanly(yard), lambda: kill(yard)]
    check_numbered_job(yard.directory, ["-c", yard.config], label, interruptions, patience)
    (job,) = yard.client.jobs(states=["failed"])
    assert (job.status, job.durable) == (7, True)
    eventually(lambda: not list(yard.client.nodes()), patience)


def start_replicas(directory, opened, store, providers):
    """Return a leader and a standby on the etcd `store`, each with its own state directory."""
    yards = []
    for name in "ab":
        (directory / name).mkdir()
        yard = opened.enter_context(closing(Yard(directory / name)))
        yards.append(yard.configure(providers, store=store).start(SHARED_TOKEN))
        eventually(lambda: yards[0].http.get("/healthz").status_code == 200)
    return yards


def check_through_failover(directory, store, providers, label, patience=PATIENCE):
    with ExitStack() as opened:
        leader, standby = start_replicas(directory, opened, store, providers)
        where = ["--url", f"{leader.url},{standby.url}", "--token", leader.token]
        check_numbered_job(directory, where, label, [leader.kill], patience)
        eventually(lambda: not list(standby.client.nodes()), patience)


class Screen:
    """A real terminal, with a `nodeyard` command in it."""

    def __init__(self, master, process):
        self._master, self.process, self._unread = master, process, b""

    def type(self, text):
        os.write(self._master, text.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def is_raw(self):
        return not termios.tcgetattr(self._master)[3] & termios.ICANON

    def expect(self, text, patience=PATIENCE):
        """Read up to `text`, and return what came before it."""
        deadline = time.monotonic() + patience
        while text.encode() not in self._unread:
            assert select.select([self._master], [], [], max(deadline - time.monotonic(), 0))[0], (
                self._unread
            )
            self._unread += os.read(self._master, 65536)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode(errors="replace")

    def ask(self, command):
        """Return what a command prints in the shell. The arithmetic tells it from its echo."""
        self.type(f'echo "<$((6*7))$({command})>$((6*7))"\n')
        self.expect("<42")
        return self.expect(">42")


@contextmanager
def in_terminal(yard, *arguments, rows=30, columns=100):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (rows, columns))

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.login_tty(slave)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    try:
        process = yard.spawn(
            *arguments, env={"TERM": "vt100"}, preexec_fn=take_terminal, close_fds=False, **streams
        )
        yield Screen(master, process)
    finally:
        os.close(slave)
        os.close(master)


def check_terminal(yard, node):
    with in_terminal(yard, "node", "shell", node) as screen:
        eventually(screen.is_raw)
        assert screen.ask("echo $TERM $(stty size)") == "vt100 30 100"
        screen.resize(41, 123)
        eventually(lambda: screen.ask("stty size") == "41 123")

        screen.type("sh -c 'echo sleep$((6*7)); exec sleep 1000'\n")
        screen.expect("sleep42")
        screen.type("\x03")
        screen.expect("^C")
        eventually(lambda: screen.ask("echo still here") == "still here")

        screen.type("exit 9\n")
        assert screen.process.wait(PATIENCE) == 9
        assert not screen.is_raw()
