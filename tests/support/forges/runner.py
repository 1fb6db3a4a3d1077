"""A stand-in for both forges' runner programs: `python3 runner.py github|gitea`.

It takes its credential where the real program does, prints the same lines, runs one job and exits.
On Gitea it speaks the real protocol, and runs the `run:` lines of the job. It uses only the
standard library, so that it also runs in a guest.
"""

import base64
import json
import os
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url, body, headers=()):
    headers = {"Content-Type": "application/json", **dict(headers)}
    while True:
        try:
            request = urllib.request.Request(url, json.dumps(body).encode(), headers)
            with OPENER.open(request, timeout=60) as reply:
                return json.loads(reply.read() or "null")
        except OSError as error:
            if getattr(error, "code", None) in (401, 404):
                say(f"the forge does not know this runner: {error}")
                sys.exit(0 if sys.argv[1] == "github" else 1)  # as the real programs do
            time.sleep(0.5)


def wait_for(look):
    while not (found := look()):
        time.sleep(0.25)
    return found


def say(line):
    print(line, flush=True)


def github():
    config = os.environ.pop("ACTIONS_RUNNER_INPUT_JITCONFIG")
    say(f"A careless runner prints {config}")
    own = json.loads(base64.b64decode(json.loads(base64.b64decode(config))[".runner"]))
    say("Listening for Jobs")
    job = wait_for(lambda: post(f"{own['url']}/take", own))
    say(f"Running job: {job['name']}")
    status = subprocess.call(["sh", "-ec", job["script"]])
    post(f"{own['url']}/finish", {"result": "failed" if status else "succeeded"})


def gitea():
    with open(".runner") as file:
        own = json.load(file)
    say(f"A careless runner prints {own}")

    def call(method, **body):
        url = f"{own['address']}/api/actions/runner.v1.RunnerService/{method}"
        return post(url, body, {"x-runner-uuid": own["uuid"], "x-runner-token": own["token"]})

    call("Declare", version="stand-in", labels=[each.split(":")[0] for each in own["labels"]])
    say(f"runner: {own['name']}, declare successfully")
    task = wait_for(lambda: call("FetchTask").get("task"))
    say(f"task {task['id']} repo is {task['context']['repository']}")
    steps = re.findall(r"run: (.*)", base64.b64decode(task["workflowPayload"]).decode())
    status = subprocess.call(["sh", "-ec", "\n".join(steps)])
    call("UpdateLog", taskId=task["id"], index=0, rows=[], noMore=True)
    result = "RESULT_FAILURE" if status else "RESULT_SUCCESS"
    call("UpdateTask", state={"id": task["id"], "result": result})


if __name__ == "__main__":
    {"github": github, "gitea": gitea}[sys.argv[1]]()
