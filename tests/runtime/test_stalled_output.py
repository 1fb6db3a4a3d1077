"""The server goes on, and can be stopped, whatever becomes of its stdout and stderr."""

import fcntl
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from nodeyard.util import state_files
from tests.support.processes import PATIENCE, eventually

pytestmark = pytest.mark.slow

LINES = 40_000
NOISE = f"""
import logging, os, sys, threading, warnings
from nodeyard.runtime import logs

logs.unblock_output()
logs.start_logging(logging.INFO, lambda text: text.replace("hunter2", "***"))

def make_noise():
    warnings.warn("the password hunter2\\nis weak")
    for _ in range({LINES}):
        logging.getLogger("library").error("hunter2\\n%s", "x" * 500)
    print("a driver's print", file=sys.stderr)

thread = threading.Thread(target=make_noise)
thread.start()
thread.join()
print("done")
sys.stdin.read()
"""


@pytest.fixture(params=["stalled", "closed pipe", "full disk"])
def broken(request):
    with ExitStack() as files:
        if request.param == "full disk":
            yield files.enter_context(open("/dev/full", "wb"))
            return
        source, sink = os.pipe()
        reader, writer = (files.enter_context(open(*end)) for end in ((source,), (sink, "wb")))
        os.write(sink, bytes(fcntl.fcntl(sink, fcntl.F_GETPIPE_SZ)))
        if request.param == "closed pipe":
            reader.close()
        yield writer


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_the_server_serves_and_stops(yard, broken, stream):
    server = yard.fake().spawn("serve", env={"PYTHONUNBUFFERED": ""}, **{stream: broken})
    url = eventually(lambda: state_files.find_server(yard.state_dir)).url
    headers = {"Authorization": f"Bearer {state_files.read_token(yard.state_dir)}"}
    with httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False) as http:
        lease = http.post("/v1/leases?wait=30", json={"nodes": {"small": 1}})
    assert lease.json()["state"] == "active"
    server.terminate()
    assert server.wait(PATIENCE) == 0


def test_every_line_of_any_thread_arrives_in_form_or_is_counted():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", NOISE], text=True, **pipes) as process:
        assert process.stdout.readline() == "done\n"
        lines = []
        for line in process.stderr:
            lines.append(line)
            if notice := re.fullmatch(r"\S+Z WARNING lost ([\d,]+) lines here, .*\n", line):
                break
    warning, *kept, _ = lines
    assert re.match(r"\S+Z WARNING py.warnings: .* the password \*\*\*\\nis weak", warning)
    assert {line.split(" ", 1)[1] for line in kept} == {f"ERROR   library: ***\\n{'x' * 500}\n"}
    assert len(kept) + int(notice[1].replace(",", "")) == LINES + 1
